// Fields, forms and buttons that show their own progress and failures.

import { fill, h, newId } from "../dom.js";
import { failure, loading } from "./states.js";

export function field(label, control, hint) {
  control.id = newId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

export const fields = (...list) => h("div.fields", list);
export const input = (attributes = {}) => h("input", attributes);
export const checkbox = (checked = false) => input({ type: "checkbox", checked });
export const tick = (label, box) => h("label.tick", box, h("span", label));

/** Each option is [value, text]. */
export const options = (list) => list.map(([value, text]) => h("option", { value }, text));
export const select = (list, attributes = {}) => h("select", attributes, options(list));

/** An empty control gives undefined, which is left out of a request. */
export function given(control) {
  if (control.value === "") return undefined;
  return control.type === "number" ? control.valueAsNumber : control.value;
}

/** The button is not disabled meanwhile, because that would take the keyboard's focus from it. */
async function attempt(button, outcome, busy, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  fill(outcome, loading(busy));
  try {
    await work();
    fill(outcome);
  } catch (error) {
    fill(outcome, failure(error));
  }
  button.ariaDisabled = null;
}

export function form({ label, busy, work, beside }, ...content) {
  const [button, outcome] = [h("button.primary", label), h("div.stack")];
  function onsubmit(event) {
    event.preventDefault();
    attempt(button, outcome, busy, work);
  }
  const element = h("form.stack", { onsubmit }, content, h("div.row", button, beside), outcome);
  // The browser cannot point at a wrong value that is folded away.
  element.addEventListener(
    "invalid",
    (event) => event.target.closest("details")?.setAttribute("open", ""),
    true,
  );
  return element;
}

export function action(label, work, kind = "plain") {
  const outcome = h("div.stack");
  const onclick = () => attempt(button, outcome, "Working…", work);
  const button = h(`button.${kind}`, { type: "button", onclick }, label);
  return h("div.action", button, outcome);
}

/** A button that asks before it does what cannot be undone. */
export function deletion(label, consequence, work) {
  function ask() {
    const [id, close] = [newId(), () => dialog.close()];
    const dialog = h(
      "dialog.card",
      { "aria-labelledby": id, onclose: () => dialog.remove() },
      h("h2", { id }, `${label}?`),
      h("p", `${consequence} This cannot be undone.`),
      h(
        "div.row",
        h("button", { onclick: close }, "Keep it"),
        action("Delete", () => work().then(close), "danger"),
      ),
    );
    document.querySelector("main").append(dialog);
    dialog.showModal();
  }
  return h("button.quiet", { type: "button", onclick: ask }, label);
}
