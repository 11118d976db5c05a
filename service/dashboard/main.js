// Shows the page that the address names.

import { ApiError, isSignedIn, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { go } from "./links.js";
import { jobPage, jobsPage } from "./pages/jobs.js";
import { modelPage, modelsPage } from "./pages/models.js";
import { policiesPage, policyPage } from "./pages/policies.js";
import { tablePage, tablesPage } from "./pages/tables.js";
import { heading, link } from "./parts/layout.js";
import { failure, loading } from "./parts/states.js";

// For each section: its list, and the page of one item.
const SECTIONS = new Map([
  ["tables", [tablesPage, tablePage]],
  ["models", [modelsPage, modelPage]],
  ["jobs", [jobsPage, jobPage]],
  ["policies", [policiesPage, policyPage]],
]);

const main = document.querySelector("main");
const focusHeading = () => main.querySelector("h1")?.focus({ preventScroll: true });
let visits = 0;

async function build(section, names) {
  try {
    if (!SECTIONS.has(section)) throw new ApiError(404, "There is no such page.");
    const [list, item] = SECTIONS.get(section);
    return await (names.length ? item(...names.map(decodeURIComponent)) : list());
  } catch (error) {
    const retry = h("button", { onclick: () => go() }, "Try again");
    return [
      heading("This page could not be shown"),
      failure(error),
      h("div.row", retry, link("#/", "Go to the start")),
    ];
  }
}

async function show() {
  const visit = ++visits;
  const [section = "tables", ...names] = location.hash.split("/").slice(1).filter(Boolean);
  for (const each of document.querySelectorAll("#sections a")) {
    each.ariaCurrent = each.hash === `#/${section}` ? "page" : null;
  }
  fill(main, loading());
  const page = await build(section, names);
  if (visit !== visits) return;
  fill(main, page);
  document.title = `${main.querySelector("h1").textContent} · tabkiln`;
  // A keyboard goes on from the tab that it chose, or else from the top of the new page.
  const tab = main.querySelector(".tabs [aria-current]");
  if (visit > 1 && tab) tab.focus();
  else if (visit > 1) focusHeading();
}

addEventListener("hashchange", show);
document.getElementById("skip").addEventListener("click", focusHeading);
Object.assign(document.getElementById("sign-out"), { hidden: !isSignedIn(), onclick: signOut });
show();
