// Colours, traces and axes that the pictures share. The colours suit both light and dark.

export const [BLUE, ORANGE, GREY, RED] = ["#3f83c9", "#dd7440", "#98948e", "#d9485a"];
const SERIES = [BLUE, ORANGE, "#3aa38b", "#9a72cf", "#c9a227", "#d46a9f", "#62b3d6", "#7f9c45"];
export const colour = (place) => SERIES[place % SERIES.length];

export const shorten = (text, most = 20) =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const places = (list) => list.map((_, place) => place);

/** `say` puts the point (x, y) at a place into words. */
export function line(name, x, y, color, say, style = {}) {
  const hovertext = say && x.map((each, place) => `${name}, ${say(each, y[place], place)}`);
  const mode = x.length > 1 ? "lines" : "markers";
  return {
    name: shorten(name, 28),
    x,
    y,
    mode,
    hovertext,
    marker: { color },
    line: { color, width: 2.2, ...style },
  };
}

export function diagonal(name, low, high) {
  return line(name, [low, high], [low, high], GREY, null, { dash: "dot", width: 1.5 });
}

/** For things that stand at 0, 1, 2… Plotly would merge, sort or parse the labels themselves. */
export function labelled(labels, more = {}) {
  const step = Math.ceil(labels.length / 30);
  const tickvals = places(labels).filter((place) => place % step === 0);
  const ticktext = tickvals.map((place) => shorten(String(labels[place])));
  return { tickvals, ticktext, showgrid: false, ...more };
}

/** Bars that lie down, so that their names can be read. Each series is [name, values, colour]. */
export function bars(labels, series, say, xaxis = {}) {
  const traces = series.map(([name, values, color]) => ({
    type: "bar",
    orientation: "h",
    name,
    x: values,
    y: places(labels),
    marker: { color, cornerradius: 3 },
    hovertext: values.map((value, place) => `${labels[place]}, ${name}: ${say(value)}`),
  }));
  const height = Math.max(160, 70 + labels.length * (14 + 12 * series.length));
  const yaxis = labelled(labels, { autorange: "reversed" });
  return { traces, layout: { height, xaxis, yaxis, bargap: 0.35, showlegend: series.length > 1 } };
}

export const SHARES = { tickformat: ".0%" };
