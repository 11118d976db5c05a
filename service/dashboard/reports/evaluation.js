// How a version did on rows whose answers are known.

import { find, path } from "../api.js";
import { chart } from "../charts/chart.js";
import * as pictures from "../charts/quality.js";
import { METRICS, explain, plural, score } from "../format.js";
import { ancestry } from "../model/origins.js";
import { card, figures, grid } from "../parts/layout.js";
import { note } from "../parts/states.js";

async function caveat({ spec, result }) {
  const [dataset, version] = await Promise.all([
    find(path`v1/datasets/${spec.dataset}`),
    find(path`v1/models/${result.model}@${result.version}`),
  ]);
  const learned = version ? await ancestry(version) : [];
  const rows = `${plural(result.rows, "row")} of ${dataset?.name ?? "a table that has been deleted"}`;
  // By content too, since the same file may have been uploaded again.
  if (
    !learned.some(
      (each) => each.dataset === spec.dataset || (dataset && each.data_hash === dataset.sha256),
    )
  ) {
    return note("plain", `Checked on ${rows}.`);
  }
  return note(
    "warn",
    `Checked on ${rows}. The model learned from these rows, so it looks better here than it will on new ones. For a fair picture, check it on a file that it has not seen.`,
  );
}

function errors(result) {
  if (!result.classes) {
    const about =
      "A sample of the rows. The nearer a dot is to the line, the better the prediction.";
    return pictured("Predicted against actual", about, pictures.predictedAgainstActual(result));
  }
  const cut =
    result.classes.length > pictures.MOST_CLASSES ? " Only the commonest classes are shown." : "";
  return pictured(
    "Confusion matrix",
    `Rows on the diagonal were predicted rightly. The rest show what is mistaken for what.${cut}`,
    pictures.confusionMatrix(result),
  );
}

const pictured = (title, about, picture) => card(title, about, chart(title, picture));

export async function evaluationReport(job) {
  const { result } = job;
  const cut =
    result.importance.length > pictures.MOST_COLUMNS
      ? ` These are the first ${pictures.MOST_COLUMNS} of ${result.importance.length}.`
      : "";
  const scores = Object.entries(result.metrics).filter(([, value]) => value !== null);
  return [
    await caveat(job),
    figures(
      ...scores.map(([metric, value]) => [
        METRICS[metric].name,
        score(metric, value),
        explain(metric),
      ]),
    ),
    grid(
      errors(result),
      pictured(
        "Calibration",
        "When the model says 80%, it should be right 80% of the time. Then its line follows the dotted one.",
        pictures.calibration(result),
      ),
      pictured(
        "Importance",
        `How much worse the model does when a column is shuffled. It shows what the model leans on, and not what causes what.${cut}`,
        pictures.importance(result),
      ),
    ),
  ];
}
