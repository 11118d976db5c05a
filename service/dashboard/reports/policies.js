// The jobs of policies.

import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { toPolicy, toTable } from "../links.js";
import { figures, link } from "../parts/layout.js";
import { note } from "../parts/states.js";
import { downloads } from "./outputs.js";

const ESTIMATORS = {
  doubly_robust: "Doubly robust estimate",
  self_normalised: "Self-normalised estimate",
  inverse_propensity: "Inverse propensity estimate",
};

export function decisionsReport(job) {
  const { rows, dataset } = job.result;
  return [
    downloads(job, `Exported ${plural(rows, "decision")}.`, `${job.spec.policy}-decisions`),
    h("p", "They are also here as ", link(toTable(dataset), "a table"), "."),
  ];
}

export function startReport({ result: { policy, rows } }) {
  return note(
    "good",
    h("p", link(toPolicy(policy), policy), ` has started, from ${plural(rows, "row")}.`),
  );
}

export function offPolicyReport({ spec, result }) {
  const estimate = ([key, name]) => {
    const { value, interval } = result.estimates[key];
    return [name, number(value), `Likely from ${interval.map(number).join(" to ")}.`];
  };
  const rival = spec.candidate
    ? `the policy ${spec.candidate}`
    : `always choosing “${spec.action}”`;
  return [
    h(
      "p",
      `The mean reward that ${rival} would have earned, by three methods. A wide range means that the decisions say little about it.`,
    ),
    figures(
      [
        "Really earned",
        number(result.logged),
        `Over ${plural(result.decisions, "decision")}, worth ${number(Math.round(result.effective_rows))} for this question.`,
      ],
      ...Object.entries(ESTIMATORS).map(estimate),
    ),
  ];
}
