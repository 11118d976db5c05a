// What training found.

import { h } from "../dom.js";
import { METRICS, explain, plural, score } from "../format.js";
import { toModel } from "../links.js";
import { buttonLink, figures } from "../parts/layout.js";
import { note } from "../parts/states.js";

const FITS = {
  good: ["Good", "The model that was kept neither memorises nor misses the pattern."],
  underfit: ["Too simple", "It does poorly even on the rows that it learned from."],
  overfit: ["Memorised", "It does much better on its own rows than on others."],
};

export function trainingScores({ metric, cv, baselines, diagnosis }) {
  return [
    figures(
      [`${METRICS[metric].name} on unseen rows`, score(metric, cv.mean), explain(metric)],
      [
        "A straight-line model",
        score(metric, baselines.linear),
        "The simplest model worth having, on the same rows.",
      ],
      [
        "Always the same guess",
        score(metric, baselines.constant),
        "The score with nothing learned from the columns.",
      ],
      [
        "Fit",
        FITS[diagnosis.fit][0],
        `${FITS[diagnosis.fit][1]} Gradients are ${diagnosis.gradients}.`,
      ],
    ),
    diagnosis.advice.map((text) => note("plain", text)),
  ];
}

export function finetuneScores({ metric, held_back: held }) {
  return figures(
    [`${METRICS[metric].name} now`, score(metric, held.new[metric]), explain(metric)],
    [
      "Before",
      score(metric, held.old[metric]),
      `Both are on ${plural(held.rows, "row")} that neither learned from.`,
    ],
  );
}

function ready({ model, version }) {
  const actions = h(
    "div.row",
    buttonLink(toModel(model, version, "try"), "Try a prediction"),
    buttonLink(toModel(model, version), "Open the model", "primary"),
  );
  return h(
    "div.note.good.row.spread",
    { role: "status" },
    h("strong", `Version ${version} of ${model} is ready.`),
    actions,
  );
}

export const trainingReport = ({ result }) => [ready(result), trainingScores(result)];
export const finetuneReport = ({ result }) => [ready(result), finetuneScores(result)];
