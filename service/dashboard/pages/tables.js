// Uploading tables, and seeing how one was understood.

import { get, path, remove } from "../api.js";
import { h } from "../dom.js";
import { TYPES, count, number, percent, plural, when } from "../format.js";
import { go, toTable } from "../links.js";
import { deletion, form } from "../parts/forms.js";
import { badge, card, heading, link, table } from "../parts/layout.js";
import { listed, paged, sliced } from "../parts/paging.js";
import { later, note, warnings } from "../parts/states.js";
import { trainingForm } from "../parts/training.js";
import { filePicker } from "../parts/upload.js";

const STEPS = [
  ["Upload a table", "Past cases, with a column that holds the answer for each."],
  ["Train a model", "Choose that column. The rest is worked out for you."],
  ["Predict", "Try one case or score a file, and check later whether things have changed."],
];
const TABLES = [
  ["Name", (each) => link(toTable(each.id), each.name)],
  ["Rows", (each) => count(each.rows)],
  ["Columns", (each) => count(each.columns.length)],
  ["Uploaded", (each) => when(each.created_at)],
];
const MOST_PREVIEWED = 100;

function tableList(items) {
  if (items.length)
    return card("Your tables", "Open one to train a model on it.", table("Tables", TABLES, items));
  const steps = STEPS.map(([title, text]) => h("li", h("strong", title), h("p.muted", text)));
  return card("No tables yet", "Start with a file, above.", h("ol.steps", steps));
}

export async function tablesPage() {
  const file = filePicker("File");
  const work = async () => go(toTable((await file.send()).id));
  return [
    heading("Tables", "Every model starts from a table of examples."),
    card(
      "Upload a table",
      null,
      form(
        { label: "Upload", busy: "Uploading and reading. A large file can take minutes.", work },
        file.element,
      ),
    ),
    await paged(listed("v1/datasets"), tableList),
  ];
}

function columnList({ columns, rows }) {
  const parts = [
    ["Column", (each) => h("strong", each.name)],
    ["Holds", (each) => badge(TYPES[each.type])],
    ["Different values", (each) => count(each.distinct)],
    [
      "Missing",
      (each) => (each.missing ? `${count(each.missing)} (${percent(each.missing / rows)})` : "–"),
    ],
    [
      "Range",
      (each) =>
        each.minimum === null ? "–" : `${number(each.minimum)} to ${number(each.maximum)}`,
    ],
  ];
  const some = sliced(columns.length, (offset, size) => columns.slice(offset, offset + size), 30);
  return paged(some, (items) => table("Columns", parts, items));
}

function preview({ id, columns, rows }) {
  const cell = (value) => (value === null ? h("span.muted", "missing") : String(value));
  const parts = columns
    .slice(0, MOST_PREVIEWED)
    .map(({ name }) => [name, (row) => cell(row[name])]);
  const slice = async (offset, limit) =>
    (await get(path`v1/datasets/${id}/rows`, { offset, limit })).rows;
  return paged(sliced(rows, slice, 10), (items) => table("Rows", parts, items));
}

export async function tablePage(id) {
  const dataset = await get(path`v1/datasets/${id}`);
  const { name, rows, columns, reading } = dataset;
  const sheet = reading.sheet ? `, from the sheet ${reading.sheet}` : "";
  const erase = () => remove(path`v1/datasets/${id}`).then(() => go("#/tables"));
  const consequence =
    "Models trained on it go on predicting, but can no longer be checked for shift.";
  const cut =
    columns.length > MOST_PREVIEWED ? ` Only the first ${MOST_PREVIEWED} columns are shown.` : "";
  return [
    heading(
      name,
      `${plural(rows, "row")} and ${plural(columns.length, "column")}, read as ${reading.format.toUpperCase()}${sheet}.`,
      deletion("Delete this table", consequence, erase),
    ),
    warnings(dataset.warnings),
    dataset.warnings.length > 0 &&
      note(
        "plain",
        h(
          "p",
          "If something was misread, ",
          link("#/tables", "upload the file again"),
          " and open “How to read the file”.",
        ),
      ),
    card("Train a model", null, trainingForm(dataset)),
    card(
      "Columns",
      "Free text, ids and columns that never change are left out of a model.",
      await columnList(dataset),
    ),
    card(
      "Rows",
      `As they were understood.${cut}`,
      later(() => preview(dataset)),
    ),
  ];
}
