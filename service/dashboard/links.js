// The dashboard's own addresses.

import { path } from "./api.js";

export const toTable = (id) => path`#/tables/${id}`;
export const toJob = (id) => path`#/jobs/${id}`;
export const toPolicy = (name) => path`#/policies/${name}`;
export const toModel = (name, version, tab = "overview") =>
  path`#/models/${name}/${version}/${tab}`;

/** Shows the page afresh if the browser is already there. */
export function go(address = location.hash) {
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}
