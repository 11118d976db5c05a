// Pictures of how a model does on rows whose answers are known.

import { METRICS, number, percent, plural } from "../format.js";
import { BLUE, ORANGE, SHARES, bars, diagonal, labelled, line, places, sum } from "./marks.js";

export const MOST_CLASSES = 30;
export const MOST_COLUMNS = 15;
const MOST_WRITTEN = 10;

export function confusionMatrix({ classes, confusion_matrix: matrix }) {
  const commonest = places(classes).sort((a, b) => sum(matrix[b]) - sum(matrix[a]));
  const shown = commonest.slice(0, MOST_CLASSES).sort((a, b) => a - b);
  const cells = (make) => shown.map((actual) => shown.map((predicted) => make(actual, predicted)));
  const labels = shown.map((place) => classes[place]);
  const totals = matrix.map(sum);
  const trace = {
    type: "heatmap",
    z: cells((a, p) => matrix[a][p] / (totals[a] || 1)),
    zmin: 0,
    zmax: 1,
    xgap: 3,
    ygap: 3,
    showscale: false,
    colorscale: [
      [0, "rgba(63, 131, 201, 0.07)"],
      [1, "rgba(63, 131, 201, 0.75)"],
    ],
    hovertext: cells(
      (a, p) => `${classes[a]}, predicted as ${classes[p]}: ${plural(matrix[a][p], "row")}`,
    ),
  };
  const counts = cells((a, p) => ({
    x: shown.indexOf(p),
    y: shown.indexOf(a),
    text: number(matrix[a][p]),
  }));
  const layout = {
    height: Math.max(280, 100 + 18 * shown.length),
    xaxis: labelled(labels, { title: "Predicted", ticks: "" }),
    yaxis: labelled(labels, { title: "Actual", ticks: "", autorange: "reversed" }),
    annotations: shown.length <= MOST_WRITTEN ? counts.flat() : [],
  };
  return { traces: [trace], layout };
}

export function predictedAgainstActual({ residuals: { predicted, actual } }) {
  const all = [...predicted, ...actual].filter((value) => value !== null);
  const dots = {
    name: "Rows",
    mode: "markers",
    x: actual,
    y: predicted,
    marker: { color: BLUE, size: 6, opacity: 0.55 },
    hovertext: actual.map(
      (value, place) => `Actual ${number(value)}, predicted ${number(predicted[place])}`,
    ),
  };
  const traces = [dots, diagonal("Exactly right", Math.min(...all), Math.max(...all))];
  return { traces, layout: { xaxis: { title: "Actual" }, yaxis: { title: "Predicted" } } };
}

export function calibration({ calibration: points, classes }) {
  const say = (stated, seen, place) =>
    `${percent(stated)} stated: true of ${percent(seen)} of ${plural(points[place].rows, "row")}`;
  const own = line(
    "This model",
    points.map((each) => each.expected),
    points.map((each) => each.observed),
    ORANGE,
    say,
  );
  const axis = (title) => ({ title, range: [-0.03, 1.03], ...SHARES });
  return {
    traces: [{ ...own, mode: "lines+markers" }, diagonal("Ideal", 0, 1)],
    layout: {
      xaxis: axis(classes ? "Stated probability" : "Stated chance of being in the range"),
      yaxis: axis("Came true"),
    },
  };
}

export function importance({ importance: columns, metric }) {
  const shown = columns.slice(0, MOST_COLUMNS);
  const series = ["importance", shown.map((each) => each.importance), BLUE];
  return bars(
    shown.map(({ name }) => name),
    [series],
    number,
    { title: `Harm to ${METRICS[metric].name}` },
  );
}
