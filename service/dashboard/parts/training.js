// The form that starts training on a table.

import { submit } from "../api.js";
import { fill, h } from "../dom.js";
import { METRICS, TYPES, plural } from "../format.js";
import { go, toJob } from "../links.js";
import { checkbox, field, fields, form, given, input, select, tick } from "./forms.js";
import { more } from "./layout.js";

const EFFORTS = [
  ["default", "Standard"],
  ["best", "Thorough: blend eight networks"],
  ["search", "Search for the best settings"],
];
const TASKS = [
  ["", "Work it out"],
  ["classification", "One of several classes"],
  ["regression", "A number"],
];

const columnChoice = (dataset, none, attributes) =>
  select([["", none], ...dataset.columns.map(({ name }) => [name, name])], attributes);

const nameFor = (target) =>
  target
    .replace(/[^A-Za-z0-9._-]+/g, "-")
    .replace(/^[._-]+|-+$/g, "")
    .slice(0, 100);

function describe(column) {
  return column && `${TYPES[column.type]}, with ${plural(column.distinct, "different value")}.`;
}

function effortFields() {
  const trials = input({
    type: "number",
    min: 1,
    max: 1000,
    value: 12,
    required: true,
    disabled: true,
  });
  const trialsField = field(
    "Settings to try",
    trials,
    "Each is tested on rows that it did not see.",
  );
  const onchange = () => (trialsField.hidden = trials.disabled = effort.value !== "search");
  const effort = select(EFFORTS, { onchange });
  onchange();
  return {
    element: [field("Effort", effort, "Standard suits most tables."), trialsField],
    read: () =>
      trials.disabled ? { effort: effort.value } : { search: { trials: given(trials) } },
  };
}

function columnTicks(legend, columns) {
  const boxes = columns.map(({ name }) => [name, checkbox()]);
  const ticks = h(
    "div.ticks",
    boxes.map((each) => tick(...each)),
  );
  return {
    element: boxes.length > 0 && h("fieldset", h("legend", legend), ticks),
    read: () => boxes.filter(([, box]) => box.checked).map(([name]) => name),
  };
}

function finerFields(dataset) {
  const task = select(TASKS);
  const metric = select([
    ["", "The usual one"],
    ...Object.entries(METRICS).map(([key, { name }]) => [key, name]),
  ]);
  const [time, group] = [columnChoice(dataset, "No"), columnChoice(dataset, "No")];
  const seconds = input({ type: "number", min: 1 });
  const ignored = columnTicks(
    "Columns to leave out, such as those not known in advance",
    dataset.columns,
  );
  const codes = columnTicks(
    "Numbers that are really codes, such as a postcode",
    dataset.columns.filter(({ type, whole }) => type === "number" && whole),
  );
  const promote = checkbox();
  const element = more(
    "More options",
    fields(
      field("The answer is", task),
      field("Judge it by", metric),
      field("Time limit in seconds", seconds),
      field("Rows are in time order by", time, "It is then tested on later rows only."),
      field("Rows belong together by", group, "Such as a customer with many rows."),
    ),
    ignored.element,
    codes.element,
    tick("If a model has this name already, put the new version in production", promote),
  );
  const read = () => ({
    task: given(task),
    metric: given(metric),
    time_limit: given(seconds),
    cv: { time_column: given(time), group_column: given(group) },
    ignore: ignored.read(),
    types: Object.fromEntries(codes.read().map((name) => [name, "category"])),
    promote: promote.checked,
  });
  return { element, read };
}

export function trainingForm(dataset) {
  const about = h("span", "The model learns it from the other columns.");
  const name = input({ pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}" });
  const target = columnChoice(dataset, "Choose a column", { required: true, onchange });
  const [effort, finer] = [effortFields(), finerFields(dataset)];
  function onchange() {
    fill(about, describe(dataset.columns.find((column) => column.name === target.value)));
    name.defaultValue = nameFor(target.value); // which gives way to anything typed
  }
  async function work() {
    const spec = { dataset: dataset.id, target: target.value, name: given(name) };
    go(toJob((await submit("train", { ...spec, ...effort.read(), ...finer.read() })).id));
  }
  return form(
    { label: "Train", busy: "Starting…", work },
    fields(
      field("Column to predict", target, about),
      field(
        "Model name",
        name,
        "Letters, digits and . _ - only. A name in use gets a new version.",
      ),
      effort.element,
    ),
    finer.element,
  );
}
