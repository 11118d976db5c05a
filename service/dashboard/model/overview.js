// What a version is, and how its training went.

import { find, path, submit } from "../api.js";
import { ORIGINS } from "../charts/lineage.js";
import { h } from "../dom.js";
import { count, plural, when } from "../format.js";
import { go, toJob, toModel, toTable } from "../links.js";
import { action } from "../parts/forms.js";
import { card, facts, link } from "../parts/layout.js";
import { note, warnings } from "../parts/states.js";
import { trialsView } from "../parts/trials.js";
import { VERDICTS } from "../reports/shift.js";
import { finetuneScores, trainingScores } from "../reports/training.js";
import { referenceTo, trainingTable } from "./origins.js";

const MOST_NAMES = 40;

function names(list) {
  const rest = list.length - MOST_NAMES;
  return list.slice(0, MOST_NAMES).join(", ") + (rest > 0 ? `, and ${count(rest)} more` : "");
}

function standing(version) {
  if (version.cv) return trainingScores(version);
  if (version.held_back) return finetuneScores(version);
  if (version.report)
    return note("plain", `This version corrects for a shift. ${version.report.reason}`);
  const scores = link(toModel(version.name, version.version, "online"), "See how it is doing");
  return note(
    "plain",
    h(
      "p",
      `This version learns as answers arrive, and has learned ${plural(version.step, "row")}. `,
      scores,
    ),
  );
}

function details(version, dataset) {
  const { name, parent, shift, left_out: leftOut } = version;
  const exported = async () =>
    go(toJob((await submit("export", { model: referenceTo(version) })).id));
  return card(
    "About this version",
    null,
    facts([
      [
        "Origin",
        [
          ORIGINS[version.kind],
          parent && [" from ", link(toModel(name, parent), `version ${parent}`)],
          `, ${when(version.created_at)}`,
        ],
      ],
      dataset && ["Learned from", link(toTable(dataset.id), dataset.name)],
      version.classes && ["Classes", names(version.classes)],
      ["Uses", names(version.inputs.map((column) => column.name))],
      leftOut?.length && [
        "Left out",
        names(leftOut.map(({ column, reason }) => `${column} (${reason})`)),
      ],
      shift && [
        "Last shift check",
        [
          link(toModel(name, shift.version, "shift"), VERDICTS[shift.verdict][0]),
          `, ${when(shift.at)}`,
        ],
      ],
    ]),
    version.kind !== "online" && h("div.row", action("Export as ONNX", exported)),
  );
}

export async function overviewTab(version) {
  const [dataset, job] = await Promise.all([
    trainingTable(version),
    version.job && find(path`v1/jobs/${version.job}`),
  ]);
  const trials = job && (await trialsView(job));
  return [
    standing(version),
    warnings(version.warnings),
    trials?.element,
    details(version, dataset),
  ];
}
