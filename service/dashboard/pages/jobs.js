// All jobs, and the page of one.

import { get, path, remove } from "../api.js";
import { h, refiller } from "../dom.js";
import { duration, when } from "../format.js";
import { go, toJob, toModel, toPolicy, toTable } from "../links.js";
import { deletion } from "../parts/forms.js";
import { hasEnded, jobView, kindOf, statusBadge } from "../parts/job.js";
import { buttonLink, heading, link, table } from "../parts/layout.js";
import { listed, paged } from "../parts/paging.js";
import { empty } from "../parts/states.js";
import { trialsView } from "../parts/trials.js";

const subject = ({ spec, result }) =>
  spec.policy ?? spec.name ?? result?.model ?? spec.model ?? spec.target;
const title = (job) => [kindOf(job), subject(job)].filter(Boolean).join(": ");

const COLUMNS = [
  ["Job", (job) => link(toJob(job.id), title(job))],
  [
    "Status",
    (job) => [statusBadge(job), job.status === "running" && ` ${Math.round(100 * job.progress)}%`],
  ],
  ["Submitted", (job) => when(job.created_at)],
  ["Took", duration],
];

function jobList(items) {
  if (items.length) return h("div.card", table("Jobs", COLUMNS, items));
  return empty(
    "No jobs yet",
    "Open a table and train a model on it.",
    buttonLink("#/tables", "Go to the tables", "primary"),
  );
}

export async function jobsPage() {
  return [
    heading("Jobs", "Training, scoring and checks, the newest first."),
    await paged(listed("v1/jobs"), jobList, 2000),
  ];
}

function sources({ spec }) {
  const [name, version = "production"] = spec.model?.split("@") ?? [];
  const links = [
    spec.dataset && link(toTable(spec.dataset), "Its table"),
    name && link(toModel(name, version), "Its model"),
    spec.policy && link(toPolicy(spec.policy), "Its policy"),
  ];
  return links.map((each) => each && [" · ", each]);
}

export async function jobPage(id) {
  const job = await get(path`v1/jobs/${id}`);
  const erase = () => remove(path`v1/jobs/${id}`).then(() => go("#/jobs"));
  const state = h("div.row");
  const drawState = refiller(state, (now) => [
    statusBadge(now),
    hasEnded(now) &&
      deletion(
        "Delete this job",
        "Its report and its results go. A model that it made stays.",
        erase,
      ),
  ]);
  const trials = ["train", "finetune"].includes(job.kind) ? await trialsView(job) : null;
  const showState = ({ status, finished_at }) => drawState({ status, finished_at });
  async function onChange(now) {
    await trials?.update(now);
    showState(now);
  }
  showState(job);
  return [
    heading(title(job), [`Submitted ${when(job.created_at)}`, sources(job)], state),
    jobView(job, onChange),
    trials?.element,
  ];
}
