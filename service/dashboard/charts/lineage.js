// A model's versions as a tree that grows downwards, with the aliases beside them.

import { BLUE, GREY, ORANGE, shorten } from "./marks.js";

export const ORIGINS = {
  train: "Trained",
  finetune: "Trained further",
  shift: "Corrected for shift",
  online: "Learning online",
};

export const aliasesOf = ({ aliases, version }) =>
  Object.keys(aliases).filter((alias) => aliases[alias] === version);

/** Each version after its parent, and one step further in. */
function arrange(versions) {
  const nodes = [];
  function add(version, parent) {
    const node = { version, parent, x: parent ? parent.x + 1 : 0, y: nodes.length };
    nodes.push(node);
    versions.filter((each) => each.parent === version.version).forEach((child) => add(child, node));
  }
  const isRoot = ({ parent }) => !versions.some(({ version }) => version === parent);
  versions.filter(isRoot).forEach((root) => add(root, null));
  return nodes;
}

function describe(version) {
  const from = version.parent ? ` from version ${version.parent}` : "";
  return [
    `Version ${version.version}: ${ORIGINS[version.kind].toLowerCase()}${from}`,
    ...aliasesOf(version),
  ].join(", ");
}

export function lineage(versions) {
  const nodes = arrange(versions.toSorted((a, b) => a.version - b.version));
  const children = nodes.filter(({ parent }) => parent);
  const edges = {
    mode: "lines",
    x: children.flatMap(({ parent, x }) => [parent.x, parent.x, x, null]),
    y: children.flatMap(({ parent, y }) => [parent.y, y, y, null]),
    line: { color: GREY, width: 1.5 },
  };
  const dots = {
    mode: "markers+text",
    x: nodes.map(({ x }) => x),
    y: nodes.map(({ y }) => y),
    text: nodes.map(({ version }) => String(version.version)),
    textfont: { color: "#fff", weight: 600 },
    marker: {
      size: 28,
      color: nodes.map(({ version }) =>
        aliasesOf(version).includes("production") ? ORANGE : BLUE,
      ),
    },
    hovertext: nodes.map(({ version }) => describe(version)),
  };
  const label = (x, y, text, more) => ({
    x,
    y,
    text,
    xanchor: "left",
    xshift: 20,

    ...more,
  });
  const annotations = nodes.flatMap(({ version, x, y }) => {
    const [origin, aliases] = [ORIGINS[version.kind], shorten(aliasesOf(version).join(", "), 30)];
    if (!aliases) return [label(x, y, origin)];
    return [
      label(x, y, origin, { yshift: 8 }),
      label(x, y, aliases, { yshift: -8, font: { color: ORANGE, weight: 700 } }),
    ];
  });
  const layout = {
    annotations,
    height: 24 + 52 * nodes.length,
    showlegend: false,
    margin: { t: 8, r: 150, b: 8, l: 18 },
    xaxis: { visible: false, range: [0, Math.max(5, ...dots.x)] },
    yaxis: { visible: false, range: [nodes.length - 0.5, -0.5] },
  };
  return { traces: [edges, { ...dots, cliponaxis: false }], layout };
}
