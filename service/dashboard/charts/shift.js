// Pictures of old rows against new.

import { number, percent } from "../format.js";
import { GREY, ORANGE, SHARES, bars, places, sum } from "./marks.js";

const MOST_BARS = 8;

/** The labels whose shares changed most, and then all the others together. */
function shares(labels, old, recent) {
  const change = (place) => Math.abs(recent[place] - old[place]);
  const seen = places(labels).filter((place) => old[place] + recent[place] > 0);
  const shown = seen.sort((a, b) => change(b) - change(a)).slice(0, MOST_BARS);
  const sides = [old, recent].map((side) => shown.map((place) => side[place]));
  const names = shown.map((place) => labels[place]);
  if (sides.some((side) => sum(side) < 0.9999)) {
    names.push("(others)");
    for (const side of sides) side.push(Math.max(0, 1 - sum(side)));
  }
  return bars(
    names,
    [
      ["Old rows", sides[0], GREY],
      ["New rows", sides[1], ORANGE],
    ],
    percent,
    SHARES,
  );
}

function histograms({ edges, old, new: recent }) {
  const isDate = typeof edges[0] === "string";
  const show = isDate ? (edge) => edge.slice(0, 10) : number;
  const outline = (name, values, color) => ({
    name,
    x: edges,
    y: [...values, values.at(-1)],
    mode: "lines",
    line: { color, shape: "hv", width: 1.8 },
    fill: "tozeroy",
    fillcolor: `${color}44`,
    hovertext: values.map(
      (share, place) =>
        `${name}, ${show(edges[place])} to ${show(edges[place + 1])}: ${percent(share)}`,
    ),
  });
  return {
    traces: [outline("Old rows", old, GREY), outline("New rows", recent, ORANGE)],
    layout: { height: 220, xaxis: { showgrid: false }, yaxis: SHARES },
  };
}

/** The API gives them as the numbers 0 and 1. */
function flags({ edges, old, new: recent, old_missing, new_missing }) {
  const split = (side) =>
    [0, 1].map((flag) => sum(side.filter((_, place) => Math.round(edges[place]) === flag)));
  return [
    [...split(old), old_missing],
    [...split(recent), new_missing],
  ];
}

export function distributions({ distribution: both }, type) {
  if (type === "boolean") return shares(["false", "true", "(missing)"], ...flags(both));
  if (both.edges) return histograms(both);
  const [old, recent] = [both.old.with(-1, both.old_missing), both.new.with(-1, both.new_missing)];
  return shares([...both.levels, "(missing)"], old, recent);
}

export const classShares = (report) =>
  shares(report.classes, report.old_class_shares, report.class_shares);
