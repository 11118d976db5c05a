// A training job's trials: their curves, gradients and settings. It can be updated as they grow.

import { find, path } from "../api.js";
import { chart } from "../charts/chart.js";
import { gradientNorms, learningCurves, trialsAgainst } from "../charts/training.js";
import { fill, h, refiller } from "../dom.js";
import { METRICS, direction, number, percent, sentence, setting } from "../format.js";
import { field, options, select } from "./forms.js";
import { statusBadge } from "./job.js";
import { badge, card, grid, table } from "./layout.js";
import { loading } from "./states.js";

/** The parameters in which the trials differ. */
function varied(trials) {
  const values = (name) => new Set(trials.map(({ params }) => setting(params[name])));
  return Object.keys(trials[0].params).filter((name) => values(name).size > 1);
}

function trialTable({ trials, names, shares }) {
  const served = ({ number: own }) => shares.find(({ trial }) => trial === own)?.share;
  const columns = [
    ["Trial", (trial) => trial.number],
    [
      "Status",
      (trial) =>
        served(trial) ? badge(`In use: ${percent(served(trial))}`, "accent") : statusBadge(trial),
    ],
    ["Score", (trial) => number(trial.score)],
    ...names.map((name) => [sentence(name), (trial) => setting(trial.params[name])]),
  ];
  return table("Trials", columns, trials);
}

/** A select whose choices change. It follows `usual` until the user makes one. */
function chooser(onchange) {
  let chosen;
  const control = select([], { onchange: () => onchange((chosen = control.value)) });
  const offer = refiller(control, options);
  function update(list, usual) {
    offer(list);
    control.value = chosen ?? usual;
    return control.value;
  }
  return { control, update };
}

export async function trialsView(firstJob) {
  let [job, trials] = [firstJob, []];
  const [curves, gradients, scores] = [
    chart("Learning curves"),
    chart("Gradient norms by layer"),
    chart("Trials against their settings"),
  ];
  const [trialChoice, nameChoice] = [chooser(draw), chooser(draw)];
  const [list, scoresAbout, waiting] = [h("div.short"), h("span"), h("div.stack")];
  const drawList = refiller(list, trialTable);
  const nameField = h("div.inline", field("Setting", nameChoice.control));
  const comparison = card("Trials against their settings", scoresAbout, nameField, scores);
  const trialField = h("div.inline", field("Curves of", trialChoice.control));
  const pictures = h(
    "div.stack",
    trialField,
    grid(
      card(
        "Learning curves",
        "The error should fall. If it rises again on held-out rows, the network has begun to memorise, and by default it is kept as it was at the lowest point.",
        curves,
      ),
      card(
        "Gradient norms by layer",
        "How hard each layer is being corrected. Lines very far apart, or soaring, mean trouble.",
        gradients,
      ),
      comparison,
      card(
        "Trials",
        "Each is one choice of settings, scored on rows that it did not learn from.",
        list,
      ),
    ),
  );

  function draw() {
    pictures.hidden = !trials.length;
    fill(
      waiting,
      !trials.length &&
        !job.finished_at &&
        loading("The curves appear here as training gets under way."),
    );
    if (!trials.length) return;
    const [names, shares, metric] = [varied(trials), job.result?.blend ?? [], job.result?.metric];
    const usual =
      shares[0]?.trial ??
      (trials.find(({ status }) => status === "running") ?? trials.at(-1)).number;
    const chosen = trialChoice.update(
      trials.map((each) => [each.number, `Trial ${each.number}`]),
      usual,
    );
    const trial = trials.find((each) => String(each.number) === chosen);
    const offered = names.length ? names : ["learning_rate"];
    const name = nameChoice.update(
      offered.map((each) => [each, sentence(each)]),
      offered.includes("learning_rate") ? "learning_rate" : offered[0],
    );
    fill(scoresAbout, "A dot for each trial that has a score. ", metric && direction(metric));
    comparison.hidden = trialField.hidden = trials.length === 1;
    curves.show(learningCurves(trial, trials));
    gradients.show(gradientNorms(trial));
    scores.show(trialsAgainst(name, trials, trial, METRICS[metric]?.name ?? "Score"));
    drawList({ names, shares, trials: trials.map(({ curve, gradient_norms, ...rest }) => rest) });
  }

  async function update(now) {
    job = now;
    trials = (await find(path`v1/jobs/${job.id}/trials`, { running: true }))?.items ?? [];
    draw();
  }

  await update(job);
  return { element: [waiting, pictures], update };
}
