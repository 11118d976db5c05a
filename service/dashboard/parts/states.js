// Empty, loading and failed states. Each says what to do next.

import { ApiError } from "../api.js";
import { fill, h } from "../dom.js";

const ADVICE = {
  0: "Check that it is running and that you are connected, then try again.",
  401: "Sign in again.",
  403: "Sign out, and sign in with a key that allows this.",
  404: "It may have been deleted. Choose another from the lists at the top of the page.",
  409: "Settle that first, then try again.",
  413: "Try a smaller file, or ask whoever runs the server to raise the limit.",
  422: "Change that, and try again.",
};
const OTHERWISE = "Try again in a moment. If it goes on, tell whoever runs the server.";

export const loading = (text = "Loading…") => h("p.loading", { role: "status" }, text);
export const note = (tone, ...content) => h(`div.note.${tone}`, content);
export const warnings = (texts = []) => texts.map((text) => note("warn", text));

export function empty(title, advice, ...actions) {
  return h("div.empty", h("h2", title), h("p.muted", advice), h("div.row", actions));
}

export function alarm(cause, advice) {
  return h("div.note.bad", { role: "alert" }, h("strong", cause), h("p", advice));
}

export function failure(error) {
  if (!(error instanceof ApiError)) console.error(error);
  return alarm(error.message, ADVICE[error.status] ?? OTHERWISE);
}

/** A part of a page that comes after the rest, and can fail by itself. */
export function later(build) {
  const element = h("div.stack");
  async function load() {
    fill(element, loading());
    try {
      fill(element, await build());
    } catch (error) {
      fill(element, failure(error), h("div.row", h("button", { onclick: load }, "Try again")));
    }
  }
  load();
  return element;
}

/**
 * Calls `refresh` again and again, until it returns false or the page is left.
 * Returns the element that shows any trouble, which must be put on the page.
 */
export function polling(refresh, milliseconds) {
  const element = h("div.stack");
  async function turn() {
    if (!element.isConnected) return;
    const start = performance.now();
    try {
      const goesOn = document.hidden || (await refresh());
      fill(element);
      if (goesOn === false) return;
    } catch (error) {
      if (!element.hasChildNodes()) fill(element, failure(error));
      if (error.status === 404) return;
    }
    // A server that is slow to answer is asked less often.
    setTimeout(turn, Math.max(milliseconds, 3 * (performance.now() - start)));
  }
  setTimeout(turn, milliseconds);
  return element;
}
