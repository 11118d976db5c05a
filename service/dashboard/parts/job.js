// A job as it runs, and then its report.

import { get, path, post } from "../api.js";
import { fill, h, refiller } from "../dom.js";
import { sentence } from "../format.js";
import { evaluationReport } from "../reports/evaluation.js";
import { exportReport, predictionsReport } from "../reports/outputs.js";
import { decisionsReport, offPolicyReport, startReport } from "../reports/policies.js";
import { shiftReport } from "../reports/shift.js";
import { finetuneReport, trainingReport } from "../reports/training.js";
import { action } from "./forms.js";
import { badge } from "./layout.js";
import { alarm, later, note, polling, warnings } from "./states.js";

const KINDS = {
  train: ["Training", trainingReport],
  finetune: ["Further training", finetuneReport],
  evaluate: ["Quality check", evaluationReport],
  predict: ["Scoring", predictionsReport],
  shift: ["Shift check", shiftReport],
  export: ["ONNX export", exportReport],
  export_decisions: ["Export of decisions", decisionsReport],
  start_policy: ["Start of a policy", startReport],
  off_policy: ["What-if estimate", offPolicyReport],
};
const TONES = { running: "busy", succeeded: "good", failed: "bad", diverged: "bad" };
const REMEDIES = {
  invalid_input: "Correct the file or the choices, and start again.",
  no_support: "The decisions so far cannot answer this. Ask again when there are more.",
  diverged: "Start again with the standard settings.",
  out_of_memory: "Start again with fewer rows or columns.",
  crashed: "Start again with fewer rows or columns.",
};
const WAITING =
  "Waiting for a free worker. If this lasts, cancel another job, or ask whoever runs the server whether a worker is running.";
const WORKING = "Working. You can leave this page, and find it again under Jobs.";

export const kindOf = (job) => KINDS[job.kind]?.[0] ?? sentence(job.kind);
export const statusBadge = ({ status }) => badge(sentence(status), TONES[status]);
export const hasEnded = (job) => job.finished_at !== null;

function outcome(job) {
  if (job.status === "cancelled") {
    return note(
      "plain",
      "This job was cancelled, and made nothing. You can start another at any time.",
    );
  }
  if (job.status === "failed") {
    return alarm(
      job.error.detail,
      REMEDIES[job.error.code] ?? "Tell whoever runs the server, and then start again.",
    );
  }
  return later(async () => [await KINDS[job.kind]?.[1](job), warnings(job.result.warnings)]);
}

/** `onChange` is given the job each time that it is read again. */
export function jobView(job, onChange) {
  if (hasEnded(job)) return outcome(job);
  const [bar, words] = [h("progress", { "aria-label": "Progress" }), h("p", { role: "status" })];
  const say = refiller(words, (status) => (status === "queued" ? WAITING : WORKING));
  const cancel = action("Cancel", () => post(path`v1/jobs/${job.id}/cancel`));
  const element = h(
    "div.stack",
    { tabindex: -1 },
    h("div.card", h("div.row.spread", words, cancel), bar),
    polling(refresh, 500),
  );

  function show(now) {
    say(now.status);
    bar.value = now.progress;
  }
  async function refresh() {
    const now = await get(path`v1/jobs/${job.id}`);
    await onChange?.(now);
    if (!hasEnded(now)) return show(now);
    if (element.contains(document.activeElement)) element.focus();
    fill(element, outcome(now));
    return false;
  }
  show(job);
  return element;
}
