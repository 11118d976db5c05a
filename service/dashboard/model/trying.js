// One prediction, from a form that starts with a real row.

import { get, path, post } from "../api.js";
import { fill, h, newId } from "../dom.js";
import { number, percent } from "../format.js";
import { field, fields, form, input, options, select } from "../parts/forms.js";
import { card } from "../parts/layout.js";
import { warnings } from "../parts/states.js";
import { referenceTo, trainingTable } from "./origins.js";

const SAMPLE_CELLS = 80_000;
const MOST_CLASSES = 8;
const COVERAGE = 0.9;
const MIDNIGHT = /T00:00:00$/;

async function sampleRows(dataset) {
  if (!dataset) return [];
  const limit = Math.min(1000, Math.ceil(SAMPLE_CELLS / dataset.columns.length));
  return (await get(path`v1/datasets/${dataset.id}/rows`, { limit })).rows;
}

/** A menu if the sample shows every value. Otherwise the values that it shows are suggestions. */
function choice(name, values, isComplete) {
  const texts = values.map(String).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const list = texts.map((text) => [text, text]);
  if (isComplete) return field(name, select([["", "Not known"], ...list]));
  const suggestions = h("datalist", { id: newId() }, options(list));
  const element = field(
    name,
    input({ list: suggestions.id }),
    list.length > 0 && "Empty the box for suggestions.",
  );
  element.append(suggestions);
  return element;
}

function fieldFor({ name, type }, column, rows) {
  if (type === "boolean") return choice(name, [true, false], true);
  if (type === "datetime") return field(name, input(), "A date, such as 2024-01-31.");
  if (type === "number") {
    const range =
      column?.minimum != null &&
      `Seen from ${number(column.minimum)} to ${number(column.maximum)}.`;
    return field(name, input({ type: "number", step: "any" }), range);
  }
  const seen = [...new Set(rows.map((row) => row[name] ?? null))].filter((value) => value !== null);
  return choice(name, seen, seen.length === column?.distinct);
}

function entry(wanted, dataset, rows) {
  const element = fieldFor(
    wanted,
    dataset?.columns.find(({ name }) => name === wanted.name),
    rows,
  );
  return { ...wanted, element, control: element.querySelector("input, select") };
}

function chances({ classes, probabilities: [shares] }) {
  const ranked = classes
    .map((label, place) => [String(label), shares[place]])
    .sort((a, b) => b[1] - a[1]);
  const row = ([label, share]) =>
    h(
      "li",
      h("span", label),
      h("progress", { value: share, "aria-hidden": "true" }),
      h("span", percent(share)),
    );
  return h("ul.chances", ranked.slice(0, MOST_CLASSES).map(row));
}

function answer(reply, target) {
  const [[value], range] = [reply.predictions, reply.intervals?.[0]];
  const bounds = range && `${range.map(number).join(" and ")}`;
  return [
    h("div", h("p.muted", target), h("p.answer", reply.classes ? String(value) : number(value))),
    reply.classes && chances(reply),
    bounds && h("p", `About nine times in ten, the real value is between ${bounds}.`),
    warnings(reply.warnings),
  ];
}

export async function tryTab(version) {
  const dataset = await trainingTable(version);
  const rows = await sampleRows(dataset);
  const entries = version.inputs.map((column) => entry(column, dataset, rows));
  const result = h("div.stack", { role: "status" });
  let shown = 0;

  function nextExample() {
    const row = rows[shown++ % rows.length];
    for (const { name, type, control } of entries) {
      const text = String(row?.[name] ?? "");
      control.value = type === "datetime" ? text.replace(MIDNIGHT, "") : text;
    }
    fill(result, h("p.muted", "Change any values, and press Predict."));
  }
  async function work() {
    const row = Object.fromEntries(
      entries.map(({ name, control }) => [name, control.value || null]),
    );
    const body = { rows: [row], interval: version.classes ? undefined : COVERAGE };
    fill(result); // an old answer must not stand beside a refusal
    fill(
      result,
      answer(await post(path`v1/models/${referenceTo(version)}/predict`, body), version.target),
    );
    result.scrollIntoView({ block: "nearest" });
  }

  nextExample();
  const beside =
    rows.length > 1 && h("button", { type: "button", onclick: nextExample }, "Another example");
  const about = `${rows.length ? "Filled in from a row that the model learned from. " : ""}Leave a box empty if you do not know.`;
  const inputs = form(
    { label: "Predict", busy: "Predicting…", work, beside },
    fields(entries.map(({ element }) => element)),
  );
  return h("div.sided", card("Describe a case", about, inputs), card("Prediction", null, result));
}
