// Policies, which choose actions and learn from the rewards.

import { get, path, remove, submit } from "../api.js";
import { chart } from "../charts/chart.js";
import { actionShares, rewards } from "../charts/streams.js";
import { h, refiller } from "../dom.js";
import { count, number, percent } from "../format.js";
import { go, toJob, toPolicy } from "../links.js";
import { action, deletion, field, form, input, select } from "../parts/forms.js";
import { buttonLink, card, figures, grid, heading, link, table } from "../parts/layout.js";
import { listed, paged } from "../parts/paging.js";
import { empty, polling } from "../parts/states.js";

const TALLIES = [
  ["Decisions", (each) => count(each.decisions)],
  ["Rewards", (each) => count(each.rewards)],
  ["Mean reward", (each) => number(each.mean_reward)],
];
const POLICIES = [
  ["Policy", ({ name }) => link(toPolicy(name), name)],
  ["Actions", (each) => count(each.actions.length)],
  ...TALLIES,
];
const reference = () => buttonLink("docs", "Open the API reference");

function policyList(items) {
  if (items.length) return h("div.card", table("Policies", POLICIES, items));
  return empty(
    "No policies yet",
    "Your application makes one at /v1/policies, asks it what to do, and reports how that went.",
    reference(),
  );
}

export async function policiesPage() {
  const about =
    "A policy chooses between actions, such as offers, and learns which pays best for whom.";
  return [heading("Policies", about), await paged(listed("v1/policies"), policyList)];
}

function summary({ policy, decisions, rewards: rewarded, mean_reward: mean }) {
  if (!decisions) {
    return empty(
      "No decisions yet",
      `Have your application ask /v1/policies/${policy}/decisions. Its rewards and choices then show here.`,
      reference(),
    );
  }
  return figures(
    ["Mean reward", number(mean), "Higher is better."],
    ["Decisions", count(decisions)],
    ["Rewards", count(rewarded)],
  );
}

function actionTable({ actions, decisions }) {
  const share = ["Share", (each) => percent(each.decisions / (decisions || 1))];
  return table("Actions", [["Action", (each) => String(each.action)], share, ...TALLIES], actions);
}

const start = async (kind, spec) => go(toJob((await submit(kind, spec)).id));

function whatIf({ name, actions }) {
  const choice = select(actions.map((each, place) => [place, String(each)]));
  const last = input({ type: "number", min: 1 });
  const spec = () => ({
    policy: name,
    action: actions[choice.value],
    last: Number(last.value) || null,
  });
  const work = () => start("off_policy", spec());
  const about =
    "Estimate, from the decisions so far, what one action for everybody would have earned.";
  return card(
    "What if?",
    about,
    form(
      { label: "Estimate", busy: "Starting…", work },
      field("Always choose", choice),
      field("Last", last, "Use only this many of the latest decisions. Empty for all of them."),
    ),
  );
}

export async function policyPage(name) {
  const load = () => get(path`v1/policies/${name}/metrics`, { points: 50 });
  const [policy, first] = await Promise.all([get(path`v1/policies/${name}`), load()]);
  const [earned, shares, top, list] = [
    chart("Reward over time"),
    chart("Action shares over time"),
    h("div"),
    h("div"),
  ];
  const [drawTop, drawList] = [refiller(top, summary), refiller(list, actionTable)];
  const pictures = grid(
    card("Reward over time", "It should rise as the policy learns.", earned),
    card("Action shares over time", "How often each action was chosen.", shares),
    card(
      "Actions",
      "Each is chosen for different cases, so their rewards are not a fair contest.",
      list,
    ),
    whatIf(policy),
  );
  const exporter = action("Export the decisions", () =>
    start("export_decisions", { policy: name }),
  );
  function show(metrics) {
    const { history, ...totals } = metrics;
    pictures.hidden = exporter.hidden = !metrics.decisions;
    drawTop(totals);
    drawList(totals);
    earned.show(rewards(metrics));
    shares.show(actionShares(metrics));
  }
  show(first);
  const erase = () => remove(path`v1/policies/${name}`).then(() => go("#/policies"));
  const consequence = "Its decisions and rewards go, and applications that use it will get errors.";
  const about = `Chooses between ${count(policy.actions.length)} actions.`;
  return [
    heading(name, about, exporter, deletion("Delete this policy", consequence, erase)),
    polling(async () => show(await load()), 2000),
    top,
    pictures,
  ];
}
