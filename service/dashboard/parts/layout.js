// The pieces that pages are made of.

import { h } from "../dom.js";

export const link = (href, ...text) => h("a", { href }, text);
export const buttonLink = (href, text, kind = "plain") => h(`a.button.${kind}`, { href }, text);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const grid = (...cards) => h("div.grid", cards);
export const more = (summary, ...content) =>
  h("details", h("summary", summary), h("div.stack", content));

export function heading(title, about, ...actions) {
  const words = h("div", h("h1", { tabindex: -1 }, title), about && h("p.muted", about));
  return h("header.heading", words, h("div.row", actions));
}

export function card(title, about, ...content) {
  return h("section.card", h("header", h("h2", title), about && h("p.muted", about)), content);
}

/** Each figure is [name, value, remark]. */
export function figures(...list) {
  const figure = ([name, value, remark]) =>
    h("div", h("dt", name), h("dd.value", value), remark && h("dd.muted", remark));
  return h("dl.figures", list.filter(Boolean).map(figure));
}

/** Each fact is [name, value]. */
export function facts(list) {
  return h(
    "dl.facts",
    list.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Each column is [title, a function from an item to its cell]. A wide one scrolls, by keyboard too. */
export function table(name, columns, items) {
  const head = h(
    "tr",
    columns.map(([title]) => h("th", { scope: "col" }, title)),
  );
  const rows = items.map((item) =>
    h(
      "tr",
      columns.map(([, cell]) => h("td", cell(item))),
    ),
  );
  const attributes = { tabindex: 0, role: "region", "aria-label": name };
  return h("div.scroller", attributes, h("table", h("thead", head), h("tbody", rows)));
}
