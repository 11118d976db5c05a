// The tabs that run a job on some rows. Each shows its latest job again on return.

import { find, get, path, submit } from "../api.js";
import { fill, h } from "../dom.js";
import { when } from "../format.js";
import { toJob, toModel, toTable } from "../links.js";
import { checkbox, field, form, select, tick } from "../parts/forms.js";
import { jobView } from "../parts/job.js";
import { buttonLink, card, link, more } from "../parts/layout.js";
import { empty, later } from "../parts/states.js";
import { rowsPicker } from "../parts/upload.js";
import { referenceTo, trainingTable } from "./origins.js";

async function origin({ id, spec, created_at }) {
  const dataset = spec.dataset && (await find(path`v1/datasets/${spec.dataset}`));
  const rows = dataset && [", on ", link(toTable(dataset.id), dataset.name)];
  return h("p.muted", "From ", link(toJob(id), `the job of ${when(created_at)}`), rows, ".");
}

/** `spec` gives the rest of the job's spec for the chosen table. */
async function jobTab(version, { kind, title, about, label, preferred, extra, spec }) {
  const model = referenceTo(version);
  const [picker, latest] = await Promise.all([
    rowsPicker(preferred),
    get("v1/jobs", { kind, model, limit: 1 }),
  ]);
  const element = h("div.stack", { tabindex: -1 });
  const starter = form({ label, busy: "Sending the rows…", work }, picker.element, extra);

  function show(job) {
    if (!job) return fill(element, card(title, about, starter));
    const again = h("div.card", more(`${title} again`, h("p.muted", about), starter));

    return fill(
      element,
      again,
      jobView(job),
      later(() => origin(job)),
    );
  }
  async function work() {
    const dataset = await picker.choose();
    show(await submit(kind, { model, dataset: dataset.id, ...spec?.(dataset) })).focus();
  }
  return show(latest.items[0]);
}

export async function qualityTab(version) {
  return jobTab(version, {
    kind: "evaluate",
    title: "Check the quality",
    about: `See the model's mistakes, and which columns matter. The rows need the column ${version.target}, and are fairest if the model has not seen them.`,
    label: "Check the quality",
    preferred: await trainingTable(version),
  });
}

export function scoreTab(version) {
  const keep = select([
    ["all", "All of its columns"],
    ["unused", "Those that the model does not use, such as an id"],
    ["none", "None"],
  ]);
  const isUsed = (name) => version.inputs.some((column) => column.name === name);
  const isKept = (name) => keep.value === "all" || (keep.value === "unused" && !isUsed(name));
  return jobTab(version, {
    kind: "predict",
    title: "Score a file",
    about: `Predict ${version.target} for every row, and download the results.`,
    label: "Score the rows",
    extra: field("Copy from the file to the results", keep),
    spec: ({ columns }) => ({ keep: columns.map(({ name }) => name).filter(isKept) }),
  });
}

export function shiftTab(version) {
  if (!version.checksum) {
    const advice = "This model started from nothing. Its running scores show any drift.";
    return empty(
      "There are no old rows to compare with",
      advice,
      buttonLink(toModel(version.name, version.version, "online"), "See its scores"),
    );
  }
  const correct = checkbox(true);
  return jobTab(version, {
    kind: "shift",
    title: "Check for shift",
    about: `Find out whether new rows still look like those that the model learned from. They do not need the column ${version.target}, but it helps.`,
    label: "Check for shift",
    extra:
      version.kind !== "online" &&
      tick(
        "Make a corrected version if that would help. It does not go into production by itself.",
        correct,
      ),
    spec: () => ({ correction: correct.checked ? "auto" : "none" }),
  });
}
