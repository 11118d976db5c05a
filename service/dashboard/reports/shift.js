// Whether new rows are like those that a version learned from.

import { find, path } from "../api.js";
import { chart } from "../charts/chart.js";
import { classShares, distributions } from "../charts/shift.js";
import { h } from "../dom.js";
import { METRICS, direction, number, percent, plural, score } from "../format.js";
import { toModel } from "../links.js";
import { badge, buttonLink, card, figures, grid } from "../parts/layout.js";
import { paged, sliced } from "../parts/paging.js";
import { note } from "../parts/states.js";

// For each: a title, a tone, and what to do.
export const VERDICTS = {
  none: ["No shift", "good", "There is nothing to do."],
  covariate: [
    "The inputs have shifted",
    "warn",
    "Compare the scores below to see whether it matters.",
  ],
  label: [
    "The class shares have shifted",
    "warn",
    "Compare the scores below to see whether it matters.",
  ],
  concept: [
    "The pattern has changed",
    "bad",
    "Train the model further on the new rows, under Versions.",
  ],
  mixed: [
    "Several things have shifted",
    "warn",
    "If you have answers for the new rows, train further on them, under Versions.",
  ],
  no_overlap: [
    "These rows are unlike the old ones",
    "bad",
    "Check the file's units and columns, or train a model on rows like these.",
  ],
  too_little_data: ["Too few rows to tell", "plain", "Check again with at least 30 rows."],
};

function verdict({ verdict: name, reason, model, version }) {
  const [title, tone, advice] = VERDICTS[name];
  const made = `Version ${version} corrects for this. Open it to try it, or to put it in production.`;
  const open =
    version && h("div.row", buttonLink(toModel(model, version), `Open version ${version}`));
  return note(tone, h("h2", title), h("p", reason), h("p", version ? made : advice), open);
}

function scores({ validated, estimated, observed, correction, old_rows, new_rows }) {
  if (!validated) return null;
  const metric = "accuracy" in validated ? "accuracy" : Object.keys(validated)[0];
  const figure = (name, of, remark) => of && [name, score(metric, of[metric]), remark];
  return figures(
    figure(
      `${METRICS[metric].name} on old rows`,
      validated,
      `From ${plural(old_rows, "row")}. ${direction(metric)}`,
    ),
    figure(
      "Expected on new rows",
      estimated,
      `Estimated from ${plural(new_rows, "row")}, without their answers.`,
    ),
    figure("Measured on new rows", observed, "From the answers in the file."),
    figure("Expected once corrected", correction?.estimated, "For the corrected version."),
  );
}

function columnCard(column, inputs) {
  const type = inputs?.find(({ name }) => name === column.name)?.type;
  const { edges, old_missing: old, new_missing: recent } = column.distribution;
  const gaps =
    edges && old + recent > 0 && ` Missing: ${percent(old)} before, ${percent(recent)} now.`;
  const state = column.shifted ? badge("Shifted", "warn") : badge("Steady");
  return card(
    [column.name, " ", state],
    [`Distance ${number(column.distance)}, from 0 (alike) to 1.`, gaps],
    chart(`Old against new: ${column.name}`, distributions(column, type)),
  );
}

function basis(spec, result) {
  if (spec.class_shares) return "The new shares were given with the job.";
  if (result.observed) return "Counted from the answers.";
  return "The new shares are estimates, and hold only if the shares are all that shifted.";
}

export async function shiftReport({ spec, result }) {
  const { columns, class_shares: shares } = result;

  const version = await find(path`v1/models/${result.model}@${result.parent}`);
  const cards = (items) => grid(items.map((column) => columnCard(column, version?.inputs)));
  const some = sliced(columns.length, (offset, size) => columns.slice(offset, offset + size), 4);
  return [
    verdict(result),
    scores(result),
    shares && card("Class shares", basis(spec, result), chart("Class shares", classShares(result))),
    columns.length > 0 && [h("h2", "Columns, the most changed first"), await paged(some, cards)],
    result.left_out.map(({ column, reason }) =>
      h("p.muted", `${column} was not compared: it ${reason}.`),
    ),
  ];
}
