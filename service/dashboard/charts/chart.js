// A Plotly chart that follows its width and the colour scheme, and can also be read as text.

import { ApiError } from "../api.js";
import { fill, h } from "../dom.js";
import { failure, loading } from "../parts/states.js";

const CONFIG = { displayModeBar: false, showTips: false };
const dark = matchMedia("(prefers-color-scheme: dark)");
let library;

/** It is 5 MB, so it is fetched only when a chart is first shown. */
function loadPlotly() {
  return (library ??= new Promise((resolve, reject) => {
    function onerror() {
      library = undefined;
      reject(new ApiError(0, "The code for the charts did not arrive. Reload the page."));
    }
    document.head.append(
      h("script", {
        src: "dashboard/plotly.min.js",
        onload: () => resolve(window.Plotly),
        onerror,
      }),
    );
  }));
}

/** Plotly reads tags, entities and %{templates} in any text, and ours hold users' words. */
function literal(value) {
  if (typeof value === "string")
    return value.replace(/[&<>{]/g, (mark) => `&#${mark.charCodeAt(0)};`);
  if (Array.isArray(value)) return value.map(literal);
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, literal(each)]));
}

function themed(element, { xaxis, yaxis, annotations = [], ...layout }) {
  const style = getComputedStyle(element);
  const [ink, muted, line, surface] = ["ink", "muted", "line", "surface"].map((name) =>
    style.getPropertyValue(`--${name}`),
  );
  const axis = ({ title, ...own } = {}) => ({
    automargin: true,
    fixedrange: true, // so that a finger on a chart still scrolls the page
    gridcolor: line,
    zeroline: false,
    separatethousands: true,
    minexponent: 6,
    ticklabelstandoff: 6,
    title: { text: title, standoff: 10, font: { size: 12 } },
    ...own,
  });
  return {
    width: element.clientWidth,
    height: 280,
    margin: { t: 8, r: 12, b: 8, l: 8 },
    font: { family: style.fontFamily, size: 12, color: muted },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    dragmode: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: surface, bordercolor: line, font: { color: ink } },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
    annotations: annotations.map((each) => ({
      showarrow: false,
      font: { color: ink, size: 12 },
      ...each,
    })),
    ...layout,
  };
}

class Chart extends HTMLElement {
  #plot = h("div.plot", { role: "img" });
  #state = h("div.stack", loading("Drawing…"));
  #lines = h("ul", { tabindex: 0 });
  #text = h(
    "details.as-text",
    { ontoggle: () => this.#write() },
    h("summary", "Read as text"),
    this.#lines,
  );
  #resizes = new ResizeObserver(
    () => this.#plot.layout?.width !== this.clientWidth && this.#draw(),
  );
  #redraw = () => this.#draw();
  #picture;

  connectedCallback() {
    this.#plot.ariaLabel = this.dataset.name;
    fill(this, this.#state, this.#plot, this.#text);
    this.#resizes.observe(this);
    dark.addEventListener("change", this.#redraw);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    dark.removeEventListener("change", this.#redraw);
    window.Plotly?.purge(this.#plot);
  }

  /**
   * A picture is `{ traces, layout }`, with `absent` to say why if there can be no traces.
   * A trace's `hovertext` says each of its points in words.
   */
  show(picture) {
    if (JSON.stringify(picture) === JSON.stringify(this.#picture)) return;
    this.#picture = picture;
    this.#draw();
    this.#write();
  }

  async #draw() {
    if (!this.#picture || !this.clientWidth) return;
    this.#plot.hidden = this.#text.hidden = !this.#picture.traces.length;
    if (this.#plot.hidden) return fill(this.#state, h("p.muted", this.#picture.absent));
    try {
      const Plotly = await loadPlotly();
      if (!this.#plot.clientWidth) return;
      const { traces, layout } = literal(this.#picture);
      const data = traces.map((trace) => ({
        hoverinfo: trace.hovertext ? "text" : "skip",
        ...trace,
      }));
      fill(this.#state);
      await Plotly.react(this.#plot, data, themed(this, layout), CONFIG);
    } catch (error) {
      fill(this.#state, failure(error));
    }
  }

  #write() {
    if (!this.#text.open) return;
    const lines = this.#picture?.traces.flatMap((trace) => trace.hovertext ?? []).flat() ?? [];
    fill(
      this.#lines,
      lines.map((line) => h("li", line)),
    );
  }
}

customElements.define("tabkiln-chart", Chart);

export function chart(name, picture) {
  const element = h("tabkiln-chart", { "data-name": name });
  if (picture) element.show(picture);
  return element;
}
