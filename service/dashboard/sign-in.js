// The server puts this inside the sign-in page, so it can import nothing.

const WRONG = "That key was not accepted. Check that all of it was copied, or ask for a new one.";
const NARROW = "That key can only make predictions. Ask for one with the scope write or admin.";
const SILENT = "The server did not answer. Check that it is running, and try again.";

/** Returns why not, if the key does not open this page. */
async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) return WRONG; // a header could not carry it
  const headers = { Authorization: `Bearer ${key}` };
  const reply = await fetch("session", { method: "POST", headers }).catch(() => null);
  if (!reply?.ok) return reply?.status === 401 ? WRONG : SILENT;
  const { scope } = await reply.json();
  if (scope === "predict" && !location.pathname.endsWith("/docs")) return NARROW;
  sessionStorage.setItem("tabkiln-key", key);
  if (location.pathname.endsWith("/session")) location.replace(`./${location.hash}`);
  else location.reload();
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const refusal = await signIn(document.getElementById("key").value.trim());
  Object.assign(document.getElementById("refusal"), {
    textContent: refusal ?? "",
    hidden: !refusal,
  });
});
