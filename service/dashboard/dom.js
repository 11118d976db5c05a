// Builds elements. Strings only ever become text nodes, so users' words are never markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.muted", { id: "x" }, "text")`. The attributes may be left out, and so may any child. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** Keeps the user's place: how far a table is scrolled, and which link or table has the focus. */
function refill(element, content) {
  const [before, focused] = [element.querySelector(".scroller"), document.activeElement];
  const [left, top, hadFocus] = [before?.scrollLeft, before?.scrollTop, element.contains(focused)];
  const after = fill(element, content).querySelector(".scroller");
  after?.scrollTo(left, top);
  if (!hadFocus) return;
  const twin = [...element.querySelectorAll("a")].find(({ href }) => href === focused.href);
  (twin ?? after)?.focus({ preventScroll: true });
}

/** Returns a function that builds the element's content from data, when the data has changed. */
export function refiller(element, build) {
  let shown;
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== shown) refill(element, build(data));
    shown = text;
  };
}

let count = 0;
export const newId = () => `id-${++count}`;
