// Pictures of what learns as it goes: online models and policies.

import { METRICS, count, number, percent, score, when } from "../format.js";
import { BLUE, GREY, ORANGE, RED, SHARES, colour, line, sum } from "./marks.js";

export function onlineMetric({ history, rows: scored }, metric) {
  // A trained version's step stands still while late labels score it, so the rows are counted here.
  let total = scored - sum(history.map(({ rows }) => rows));
  const x = history.map(({ rows }) => (total += rows));
  const say = (rows, value) => `after ${count(rows)} rows: ${score(metric, value)}`;
  const series = (name, of, color, style) =>
    line(
      name,
      x,
      history.map((point) => of(point)[metric] ?? null),
      color,
      say,
      style,
    );
  const lines = [
    { ...series("This version", (point) => point.metrics, BLUE), zorder: 1 },
    series("Without learning", (point) => point.baselines.parent, ORANGE, { width: 1.5 }),
    series("Repeating the last answer", (point) => point.baselines.last_label, GREY, {
      width: 1.5,
      dash: "dot",
    }),
  ].filter(({ y }) => y.some((value) => value !== null));
  const alarms = history.flatMap((point, place) =>
    point.alarms ? [{ ...point, x: x[place] }] : [],
  );
  const marks = {
    name: "Drift",
    zorder: 2,
    mode: "markers",
    x: alarms.map((each) => each.x),
    y: alarms.map((each) => each.metrics[metric]),
    marker: { color: RED, symbol: "diamond", size: 11 },
    hovertext: alarms.map((each) => `Drift after ${count(each.x)} rows, ${when(each.at)}`),
  };
  const shapes = marks.x.map((at) => ({
    type: "line",
    x0: at,
    x1: at,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: RED, width: 1, dash: "dash" },
  }));
  const yaxis = { title: METRICS[metric].name, ...(METRICS[metric].show && SHARES) };
  return {
    traces: [...lines, marks],
    layout: { shapes, yaxis, xaxis: { title: "Rows scored", showgrid: false }, showlegend: true },
  };
}

const DECISIONS = { title: "Decisions so far", showgrid: false };
const after = (point) => `after ${count(point.decisions)} decisions (${when(point.at)})`;

export function rewards({ history }) {
  const say = (_, reward, place) => `${after(history[place])}: ${number(reward)}`;
  const trace = line(
    "Mean reward",
    history.map((point) => point.decisions),
    history.map((point) => point.mean_reward),
    BLUE,
    say,
  );
  return {
    traces: [{ ...trace, mode: "lines+markers", marker: { color: BLUE, size: 4 } }],
    layout: { xaxis: DECISIONS, yaxis: { title: "Mean reward" } },
  };
}

export function actionShares({ history, actions }) {
  const say = (_, share, place) => `${after(history[place])}: ${percent(share)}`;
  const x = history.map((point) => point.decisions);
  const traces = actions.map(({ action }, place) => ({
    ...line(
      String(action),
      x,
      history.map((point) => point.action_shares[place]),
      colour(place),
      say,
      { width: 1 },
    ),
    stackgroup: "all",
  }));
  return {
    traces,
    layout: {
      xaxis: DECISIONS,
      yaxis: { range: [0, 1], ...SHARES },
      showlegend: actions.length <= 12,
    },
  };
}
