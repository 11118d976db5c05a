// Jobs that make a file.

import { download } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { action } from "../parts/forms.js";

const FORMATS = { csv: "CSV", parquet: "Parquet", onnx: "ONNX" };

export function downloads(job, words, name, formats = ["csv", "parquet"]) {
  const button = (format, place) =>
    action(
      `Download ${FORMATS[format]}`,
      () => download(job, format, name),
      place ? "plain" : "primary",
    );
  return h(
    "div.note.good.row.spread",
    h("strong", { role: "status" }, words),
    h("div.row", formats.map(button)),
  );
}

export function predictionsReport(job) {
  const { rows, model, version } = job.result;
  return downloads(
    job,
    `Version ${version} of ${model} scored ${plural(rows, "row")}.`,
    `${model}-predictions`,
  );
}

export function exportReport(job) {
  const { model, version } = job.result;
  return downloads(
    job,
    `Version ${version} of ${model} is ready to run elsewhere.`,
    `${model}-${version}`,
    ["onnx"],
  );
}
