// Numbers, times and the API's terms, as people read them.

const NONE = "–";

export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function number(value) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return value.toExponential(2);
  const digits = size < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", digits);
}

export const percent = (share) => (share == null ? NONE : `${(100 * share).toFixed(1)}%`);

export const when = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function duration({ started_at, finished_at }) {
  if (!started_at || !finished_at) return NONE;
  const seconds = (new Date(finished_at) - new Date(started_at)) / 1000;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${count(Math.round(seconds / 60))} min`;
}

/** A training parameter, which may be a list of widths. */
export function setting(value) {
  if (Array.isArray(value)) return value.join(" × ") || "none";
  return typeof value === "number" ? number(value) : String(value ?? "none");
}

export const TYPES = {
  number: "Number",
  category: "Category",
  boolean: "True or false",
  datetime: "Date",
  text: "Free text",
};

export const METRICS = {
  rmse: { name: "RMSE", meaning: "The usual size of an error, with large ones counting more." },
  mae: { name: "Mean error", meaning: "The average size of an error." },
  r2: { name: "R²", meaning: "The share of the variation that is explained.", rises: true },
  log_rmse: { name: "Log RMSE", meaning: "Roughly, the usual error as a share of the value." },
  log_loss: { name: "Log loss", meaning: "How far the probabilities are from what happened." },
  accuracy: {
    name: "Accuracy",
    meaning: "The share of rows that it gets right.",
    rises: true,
    show: percent,
  },
  balanced_accuracy: {
    name: "Balanced accuracy",
    meaning: "Accuracy, with each class counting equally.",
    rises: true,
    show: percent,
  },
  auc: { name: "AUC", meaning: "How well it ranks the rows. Chance is 0.5.", rises: true },
  f1: { name: "F1", meaning: "Balances missed cases against false alarms.", rises: true },
};

export const score = (metric, value) => (METRICS[metric].show ?? number)(value);
export const direction = (metric) => `${METRICS[metric].rises ? "Higher" : "Lower"} is better.`;
export const explain = (metric) => `${METRICS[metric].meaning} ${direction(metric)}`;
