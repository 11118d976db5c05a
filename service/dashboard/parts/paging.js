// Long lists, a page at a time.

import { get } from "../api.js";
import { h, refiller } from "../dom.js";
import { action } from "./forms.js";
import { polling } from "./states.js";

const PAGE = 20;

/**
 * `load` takes a cursor, null at first, and gives `{ items, next }`. `show` draws the items.
 * With `every`, the page on show is loaded again after that many milliseconds.
 */
export async function paged(load, show, every) {
  const [content, place] = [h("div.stack"), h("span.muted", { role: "status" })];
  const draw = refiller(content, show);
  const back = action("Previous", () => trail.length > 1 && open(trail.slice(0, -1)));
  const on = action("Next", () => next !== null && open([...trail, next]));
  const pager = h("div.row.pager", back, place, on);
  let [trail, next, turns] = [[], null, 0];

  async function open(cursors) {
    const turn = (turns += cursors !== trail);
    const page = await load(cursors.at(-1));
    if (turn !== turns) return;
    [trail, next] = [cursors, page.next];
    draw(page.items);
    place.textContent = `Page ${trail.length}`;
    back.classList.toggle("spent", trail.length === 1);
    on.classList.toggle("spent", next === null);
    pager.hidden = trail.length === 1 && next === null;
  }

  await open([null]);
  return h("div.stack", every && polling(() => open(trail), every), content, pager);
}

/** A `load` for one of the API's lists. */
export const listed = (address) => (cursor) => get(address, { cursor, limit: PAGE });

/** A `load` for `total` items, of which `slice(offset, size)` gives some. */
export function sliced(total, slice, size = PAGE) {
  return async (cursor) => {
    const offset = cursor ?? 0;
    return { items: await slice(offset, size), next: offset + size < total ? offset + size : null };
  };
}
