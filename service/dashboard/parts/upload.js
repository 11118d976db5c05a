// Choosing a file, and saying how to read it when the server's guess is not enough.

import { get, path, upload } from "../api.js";
import { h } from "../dom.js";
import { plural, when } from "../format.js";
import { field, fields, given, input, select } from "./forms.js";
import { more } from "./layout.js";

const guessed = (...list) => select([["", "Work it out"], ...list]);

function readingOptions() {
  const controls = {
    separator: [
      "Between cells",
      guessed([",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"], [" ", "Space"]),
    ],
    decimal: ["Decimal mark", guessed([".", "Point: 1.5"], [",", "Comma: 1,5"])],
    day_first: ["01/02/2024 means", guessed(["true", "1 February"], ["false", "January 2"])],
    header_row: [
      "Row with the column names",
      input({ type: "number", min: 0 }),
      "0 if there is none.",
    ],
    first_row: ["First row of data", input({ type: "number", min: 1 })],
    sheet: ["Excel sheet", input(), "Its name or number."],
    encoding: ["Text encoding", input(), "Such as utf-8 or cp1252."],
    missing: ["Also means “missing”", input(), "Such as -999. Put ; between several."],
  };
  function read() {
    const query = Object.fromEntries(
      Object.entries(controls).map(([name, [, control]]) => [name, given(control)]),
    );
    return { ...query, missing: query.missing?.split(";").map((mark) => mark.trim()) };
  }
  const element = more(
    "How to read the file",
    fields(Object.values(controls).map((each) => field(...each))),
  );
  return { element, read };
}

/** `send` uploads the chosen file, and gives its table. */
export function filePicker(label) {
  const [control, reading] = [input({ type: "file", required: true }), readingOptions()];
  async function send() {
    try {
      return await upload(control.files[0], reading.read());
    } catch (error) {
      if (error.status === 422) reading.element.open = true;
      throw error;
    }
  }
  const hint =
    "CSV, Excel, Parquet, Arrow or JSON, with a row for each case. You can drop it on the box.";
  return { element: h("div.stack", field(label, control, hint), reading.element), control, send };
}

/** A new file, or a table that is already here. `choose` gives the table either way. */
export async function rowsPicker(preferred) {
  const { items } = await get("v1/datasets");
  const tables = preferred ? [preferred, ...items.filter(({ id }) => id !== preferred.id)] : items;
  const describe = (each) => `${each.name} (${plural(each.rows, "row")}, ${when(each.created_at)})`;
  const file = filePicker("File");
  const source = select([["", "A new file"], ...tables.map((each) => [each.id, describe(each)])], {
    onchange,
  });
  function onchange() {
    file.element.hidden = file.control.disabled = source.value !== "";
  }
  if (preferred) source.value = preferred.id;
  onchange();
  const choose = () => (source.value ? get(path`v1/datasets/${source.value}`) : file.send());
  return { element: [field("Rows", source), file.element], choose };
}
