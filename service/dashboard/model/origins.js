// Where a version came from.

import { find, path } from "../api.js";

export const referenceTo = ({ name, version }) => `${name}@${version}`;

/** The version, its parent, and so on back. */
export async function ancestry(version) {
  const older = version.lineage.map((number) => find(path`v1/models/${version.name}@${number}`));
  return [version, ...(await Promise.all(older))].filter(Boolean);
}

/** The table that it was last trained on, or null if there is none any more. */
export async function trainingTable(version) {
  const trained = (await ancestry(version)).find(({ dataset }) => dataset);
  return trained ? find(path`v1/datasets/${trained.dataset}`) : null;
}
