// Pictures of training.

import { number, sentence, setting } from "../format.js";
import { BLUE, GREY, ORANGE, colour, labelled, line } from "./marks.js";

const MOST_OTHERS = 30;
const EPOCHS = { title: "Passes over the rows (epochs)", showgrid: false, rangemode: "tozero" };

const atEpoch = (epoch, value) => `epoch ${epoch}: ${number(value)}`;
const column = (trial, name) => trial.curve.map((point) => point[name]);

function logAxis(values) {
  const drawn = values.filter(Boolean);
  const decades = Math.log10(Math.max(...drawn) / Math.min(...drawn));
  const dtick = decades > 2.5 ? Math.ceil(decades / 6) : "D2"; // which is 1, 2, 5, 10…
  return { type: "log", tickformat: "~g", ...(decades > 0.7 && { dtick }) };
}

export function learningCurves(trial, trials) {
  const curve = (name, of, key, ...rest) =>
    line(name, column(of, "epoch"), column(of, key), ...rest);
  const others = trials
    .filter((each) => each !== trial && each.status !== "diverged")
    .slice(-MOST_OTHERS)
    .map((each, place) => ({
      ...curve("Other trials", each, "validation_loss", GREY, null, { width: 1 }),
      opacity: 0.45,
      legendgroup: "others",
      legendrank: 2000,
      showlegend: place === 0,
    }));
  const own = [
    curve("Training rows", trial, "train_loss", BLUE, atEpoch),
    curve("Held-out rows", trial, "validation_loss", ORANGE, atEpoch),
  ];
  const isDrawn = own.some(({ y }) => y.some((loss) => loss !== null));
  return {
    traces: isDrawn ? [...others, ...own] : [],
    absent: "The error of this trial grew too large to draw.",
    layout: { xaxis: EPOCHS, yaxis: { title: "Error (loss)" } },
  };
}

export function gradientNorms(trial) {
  const [epochs, norms] = [[0, ...column(trial, "epoch")], trial.gradient_norms];
  const traces = (norms[0] ?? []).map((_, layer, all) => {
    const name = layer === all.length - 1 ? "Output" : `Layer ${layer + 1}`;
    return line(
      name,
      epochs,
      norms.map((each) => each[layer] || null),
      colour(layer),
      atEpoch,
    );
  });
  return {
    traces,
    layout: {
      xaxis: EPOCHS,
      yaxis: { title: "Gradient norm", ...logAxis(norms.flat()) },
      showlegend: traces.length <= 8,
    },
    absent: "This trial recorded no gradients.",
  };
}

function settingAxis(values) {
  if (values.every((value) => typeof value === "number")) {
    const least = Math.min(...values);
    return [values, least > 0 && Math.max(...values) > 10 * least ? logAxis(values) : {}];
  }
  const labels = [...new Set(values.map(setting))];
  return [values.map((value) => labels.indexOf(setting(value))), labelled(labels)];
}

export function trialsAgainst(name, trials, chosen, metric) {
  const scored = trials.filter(({ score }) => score !== null);
  if (!scored.length)
    return { traces: [], absent: "No trial has a score. Each gets one as it ends." };
  const [x, axis] = settingAxis(scored.map(({ params }) => params[name]));
  const trace = {
    mode: "markers",
    x,
    y: scored.map(({ score }) => score),
    marker: {
      size: 11,
      opacity: 0.9,
      color: scored.map((each) => (each === chosen ? ORANGE : BLUE)),
    },
    hovertext: scored.map(
      (each) => `Trial ${each.number}, with ${setting(each.params[name])}: ${number(each.score)}`,
    ),
  };
  return {
    traces: [trace],
    layout: { xaxis: { title: sentence(name), ...axis }, yaxis: { title: metric } },
  };
}
