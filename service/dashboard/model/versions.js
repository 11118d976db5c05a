// A model's versions: where each came from, which one is in production, and making another.

import { path, put, remove, submit } from "../api.js";
import { chart } from "../charts/chart.js";
import { ORIGINS, aliasesOf, lineage } from "../charts/lineage.js";
import { h } from "../dom.js";
import { METRICS, score, when } from "../format.js";
import { go, toJob, toModel } from "../links.js";
import { action, deletion, form } from "../parts/forms.js";
import { badge, card, link, table } from "../parts/layout.js";
import { listed, paged } from "../parts/paging.js";
import { rowsPicker } from "../parts/upload.js";
import { referenceTo } from "./origins.js";

export const aliasBadges = (version) =>
  aliasesOf(version).map((alias) =>
    badge(version.frozen.includes(alias) ? `${alias} (frozen)` : alias, "accent"),
  );

export function scoreOf({ metric, cv, held_back: held }) {
  const value = cv?.mean ?? held?.new[metric];
  return value == null ? "–" : `${METRICS[metric].name} ${score(metric, value)}`;
}

export function promotion({ name, version, aliases, frozen }) {
  const isFrozen = frozen.includes("production");
  const point = (target) => () =>
    put(path`v1/models/${name}/aliases/production`, target).then(() => go());
  if (aliases.production !== version) {
    return action("Put in production", point({ version, frozen: isFrozen }));
  }
  return isFrozen && action("Take updates again", point({ version, frozen: false }));
}

function removal(version) {
  const work = () =>
    remove(path`v1/models/${referenceTo(version)}`).then(() =>
      go(toModel(version.name, "production", "versions")),
    );
  return (
    !aliasesOf(version).length &&
    deletion(`Delete version ${version.version}`, "The other versions stay.", work)
  );
}

const COLUMNS = [
  ["Version", (each) => link(toModel(each.name, each.version), `Version ${each.version}`)],
  ["Aliases", aliasBadges],
  ["Origin", (each) => ORIGINS[each.kind]],
  ["Score", scoreOf],
  ["Made", (each) => when(each.created_at)],
  ["Actions", (each) => h("div.row", promotion(each), removal(each))],
];

function overview(versions) {
  const about =
    "Each version hangs from the one that it went on from. Applications get the one in production, unless they ask for another.";
  return card(
    "Lineage",
    about,
    chart("Lineage", lineage(versions)),
    table("Versions", COLUMNS, versions),
  );
}

async function furtherTraining(version) {
  const picker = await rowsPicker();
  async function work() {
    const spec = { model: referenceTo(version), dataset: (await picker.choose()).id };
    go(toJob((await submit("finetune", spec)).id));
  }
  const about = `Make a new version that goes on from version ${version.version}, with newer rows that have the column ${version.target}.`;
  return card(
    "Train further",
    about,
    form({ label: "Train further", busy: "Sending the rows…", work }, picker.element),
  );
}

export function versionsTab(version) {
  return Promise.all([
    paged(listed(path`v1/models/${version.name}/versions`), overview),
    version.checksum && furtherTraining(version),
  ]);
}
