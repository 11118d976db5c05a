// All models, and the tabs of one version.

import { ApiError, get, path, remove } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { go, toModel } from "../links.js";
import { qualityTab, scoreTab, shiftTab } from "../model/applying.js";
import { onlineTab } from "../model/online.js";
import { overviewTab } from "../model/overview.js";
import { tryTab } from "../model/trying.js";
import { aliasBadges, promotion, scoreOf, versionsTab } from "../model/versions.js";
import { deletion } from "../parts/forms.js";
import { badge, buttonLink, heading, link, table } from "../parts/layout.js";
import { listed, paged } from "../parts/paging.js";
import { empty, later } from "../parts/states.js";
import { VERDICTS } from "../reports/shift.js";

const TABS = new Map([
  ["overview", ["Overview", overviewTab]],
  ["quality", ["Quality", qualityTab]],
  ["try", ["Try it", tryTab]],
  ["score", ["Score a file", scoreTab]],
  ["shift", ["Shift", shiftTab]],
  ["online", ["Online", onlineTab]],
  ["versions", ["Versions", versionsTab]],
]);

const COLUMNS = [
  ["Model", (each) => link(toModel(each.name, each.version), each.name)],
  ["Predicts", (each) => each.target],
  ["In production", (each) => `Version ${each.version}`],
  ["Versions", (each) => count(each.versions.length)],
  ["Score", scoreOf],
  ["Last shift check", ({ shift }) => (shift ? badge(...VERDICTS[shift.verdict]) : "–")],
];

function modelList(items) {
  if (items.length) return h("div.card", table("Models", COLUMNS, items));
  return empty(
    "No models yet",
    "Upload a table, and choose the column to predict.",
    buttonLink("#/tables", "Go to the tables", "primary"),
  );
}

export async function modelsPage() {
  return [
    heading("Models", "Open one to try it, score a file, or check it."),
    await paged(listed("v1/models"), modelList),
  ];
}

export async function modelPage(name, wanted = "production", tab = "overview") {
  if (!TABS.has(tab)) throw new ApiError(404, "There is no such page.");
  const version = await get(path`v1/models/${name}@${wanted}`);
  const erase = () => remove(path`v1/models/${name}`).then(() => go("#/models"));
  const about = [
    `Version ${version.version} predicts `,
    h("strong", version.target),
    ". ",
    aliasBadges(version),
  ];
  const consequence = "All of its versions go, and applications that use it will get errors.";
  const tabLink = ([key, [title]]) =>
    h(
      "a",
      { href: toModel(name, version.version, key), "aria-current": key === tab && "page" },
      title,
    );
  return [
    heading(name, about, promotion(version), deletion("Delete this model", consequence, erase)),
    h("nav.tabs", { "aria-label": "This model" }, [...TABS].map(tabLink)),
    later(() => TABS.get(tab)[1](version)),
  ];
}
