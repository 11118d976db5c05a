// How a version has scored against the answers that came after its predictions.

import { get, path } from "../api.js";
import { chart } from "../charts/chart.js";
import { onlineMetric } from "../charts/streams.js";
import { h, refiller } from "../dom.js";
import { METRICS, count, explain, score } from "../format.js";
import { toModel } from "../links.js";
import { buttonLink, card, figures } from "../parts/layout.js";
import { empty, polling } from "../parts/states.js";
import { referenceTo } from "./origins.js";

function summary({ metrics, rows, step, alarms }) {
  return figures(
    ...Object.entries(metrics).map(([metric, value]) => [
      METRICS[metric].name,
      score(metric, value),
      explain(metric),
    ]),
    ["Rows learned", count(step), `${count(rows)} were scored, each before it was learned.`],
    ["Drift alarms", count(alarms), "Times that mistakes suddenly became more common."],
  );
}

function nothingYet({ name, version }) {
  const advice = `A model can keep learning as answers become known. Have your application send them to /v1/models/${name}/updates. A trained version stays as it is, and a new one does the learning.`;
  return empty(
    "No answers have come in for this version",
    advice,
    buttonLink(toModel(name, version, "versions"), "See the versions"),
    buttonLink("docs", "Open the API reference"),
  );
}

export async function onlineTab(version) {
  const load = () => get(path`v1/models/${referenceTo(version)}/metrics`);
  const first = await load();
  const charts = Object.keys(first.metrics).map((metric) => [
    metric,
    chart(`${METRICS[metric].name} over time`),
  ]);
  const about = "A red mark is a drift alarm. After one, the model leans on the newest rows.";
  const pictures = h(
    "div.stack",
    charts.map(([, each]) => card(each.dataset.name, about, each)),
  );
  const top = h("div");
  const drawTop = refiller(top, (scores) => (scores.rows ? summary(scores) : nothingYet(version)));
  function show(metrics) {
    const { history, ...scores } = metrics;
    drawTop(scores);
    pictures.hidden = !scores.rows;
    for (const [metric, each] of charts) each.show(onlineMetric(metrics, metric));
  }
  show(first);
  return [polling(async () => show(await load()), 2000), top, pictures];
}
