// Calls to the REST API. Addresses are relative, so a proxy may serve the page under any prefix.

const KEY = "tabkiln-key";

export class ApiError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const isSignedIn = () => sessionStorage.getItem(KEY) !== null;

/** A tag for templates, which escapes what is put into an address. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function send(method, address, { query = {}, json, body } = {}) {
  const headers = isSignedIn() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  if (json) headers["Content-Type"] = "application/json";
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  const options = { method, headers, body: json ? JSON.stringify(json) : body };
  const reply = await fetch(`${address}?${new URLSearchParams(pairs)}`, options).catch(() => {
    throw new ApiError(0, "The server did not answer.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) askForKey();
  const problem = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, problem.detail ?? `The server answered ${reply.status}.`);
}

function askForKey() {
  sessionStorage.removeItem(KEY);
  location.replace(`session${location.hash}`);
}

export const get = async (address, query) => (await send("GET", address, { query })).json();
export const post = async (address, json) => (await send("POST", address, { json })).json();
export const put = async (address, json) => (await send("PUT", address, { json })).json();
export const remove = (address) => send("DELETE", address);
export const submit = (kind, spec) => post("v1/jobs", { kind, ...spec });

/** Null for what has been deleted. */
export async function find(address, query) {
  try {
    return await get(address, query);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

export async function upload(file, options) {
  const query = { name: file.name.slice(0, 200), ...options };
  return (await send("POST", "v1/datasets", { query, body: file })).json();
}

/** A plain link would not carry the key. */
export async function download(job, format, name) {
  const reply = await send("GET", path`v1/jobs/${job.id}/output`, { query: { format } });
  const href = URL.createObjectURL(await reply.blob());
  Object.assign(document.createElement("a"), { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function signOut() {
  await send("DELETE", "session").finally(askForKey);
}
