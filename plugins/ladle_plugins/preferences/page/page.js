// The server holds all answers. The page moves on only when it says that an answer is on disk.
const element = (id) => document.getElementById(id);
// ArrowUp, ArrowDown and Space scroll the page, so they must not answer.
const KEYS = { arrowleft: "left", arrowright: "right", t: "tie", s: "skip" };
const HEADINGS = {
  waiting: "Every query has an answer",
  training: "Training…",
  finished: "The run has finished",
  failed: "The run stopped",
};
const REQUEST_TIMEOUT_MS = 5000;
const POLL_INTERVAL_MS = 500;
// Input is ignored for this long after the view changes, which covers a double click.
const MIN_DISPLAY_MS = 500;

let state = null;
let busy = false;
let clipErrors = [];
// The id and revision of the answers that existed when this tab loaded, and of its own since.
let undoStack = null;

const isOpen = () => state !== null && ["waiting", "failed"].includes(state.status);
const isAsking = () => isOpen() && state.next !== null;
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function showError(message, className = "") {
  Object.assign(element("error"), { textContent: message, className });
}

// Returns the status and the whole body, so that the timeout covers both.
async function fetchResource(path, options) {
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(path + location.search, { ...options, signal });
    return { ok: response.ok, status: response.status, blob: await response.blob() };
  } catch (error) {
    throw new Error(
      error.name === "TimeoutError"
        ? `No reply from the server within the timeout of ${REQUEST_TIMEOUT_MS / 1000} seconds. ` +
          "It may still process the request if it recovers. Check `ladle label`, then reload."
        : "No reply from the server. Start `ladle label` again, and open the address that it " +
          "prints. Earlier answers are saved.",
    );
  }
}

// Displays one side of a pair. Returns an error message, or null.
async function loadClip(side, fileName) {
  const [image, text] = [element(side), element(`${side}-text`)];
  const isText = fileName?.endsWith(".txt");
  let message = null;
  try {
    const { ok, status, blob } = await fetchResource(`films/${encodeURIComponent(fileName)}`);
    if (!ok) throw new Error(`HTTP status ${status}.`);
    if (isText) {
      text.textContent = await blob.text();
    } else {
      URL.revokeObjectURL(image.src);
      image.src = URL.createObjectURL(blob);
      await image.decode();
    }
  } catch (error) {
    message = text.textContent = `Cannot load labels/${fileName}: ${error.message}`;
  }
  image.hidden = isText || message !== null;
  text.hidden = !image.hidden;
  return message;
}

async function show(reply) {
  state = reply;
  undoStack ??= [...state.answered];
  const loadSide = (side) => loadClip(side, state.next[side]);
  const messages = isAsking() ? await Promise.all(["left", "right"].map(loadSide)) : [];
  clipErrors = messages.filter(Boolean);
  for (const button of document.querySelectorAll("[data-answer]")) {
    button.disabled = clipErrors.length > 0 && button.dataset.answer !== "skip";
  }
  element("status").textContent = HEADINGS[state.status];
  element("detail").textContent = state.detail;
  element("pair").hidden = !isAsking();
  element("pause").hidden = isAsking();
  element("continue").hidden = !isOpen();
  element("undo").hidden = !isOpen() || undoStack.length === 0;
  scrollTo(0, 0);
}

function showProgress() {
  element("run").textContent = state.run;
  element("count").textContent = `${state.answered.length} of ${state.total} answered`;
  Object.assign(element("bar"), { max: state.total, value: state.answered.length });
}

function describeClipErrors() {
  return clipErrors.length ? `${clipErrors.join("\n")}\nSkip this pair, or reload to retry.` : "";
}

// `failurePrefix` starts any error message. `onReply` is called if the server accepted the request
// or found a conflict, with whether it accepted it.
async function send(path, { body, failurePrefix = "", onReply } = {}) {
  if (busy) {
    showError("Your last input was not saved, because the page was still busy.", "minor");
    return;
  }
  document.body.ariaBusy = busy = true;
  if (body) showError("");
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  try {
    const response = await fetchResource(path, body && { ...post, body: JSON.stringify(body) });
    const reply = JSON.parse(await response.blob.text());
    if (!response.ok && response.status !== 409) throw new Error(reply.error);
    onReply?.(response.ok);
    await show(reply);
    const messages = [reply.error && failurePrefix + reply.error, describeClipErrors()];
    const message = messages.filter(Boolean).join("\n");
    if (message) showError(message);
    else if (element("error").className === "request") showError("");
    if (isOpen()) await sleep(MIN_DISPLAY_MS);
    showProgress();
  } catch (error) {
    showError(failurePrefix + error.message, "request");
  }
  document.body.ariaBusy = busy = false;
  if (state?.status === "training") setTimeout(() => send("state"), POLL_INTERVAL_MS);
}

function answer(word) {
  if (!isAsking()) return;
  const failurePrefix = "Answer not saved. ";
  if (clipErrors.length && word !== "skip") {
    showError(failurePrefix + describeClipErrors());
    return;
  }
  const { id, revision } = state.next;
  const onReply = (isSaved) => isSaved && undoStack.push({ id, revision: revision + 1 });
  send("answer", { body: { id, revision, answer: word }, failurePrefix, onReply });
}

function undo() {
  if (!isOpen() || undoStack.length === 0) return;
  const body = { ...undoStack.at(-1), answer: "undo" };
  send("answer", { body, failurePrefix: "Undo not saved. ", onReply: () => undoStack.pop() });
}

const resume = () => isOpen() && !isAsking() && send("continue", { body: {} });

for (const button of document.querySelectorAll("button")) {
  // A button that kept the focus would be activated again by Enter or Space.
  button.addEventListener("mousedown", (event) => event.preventDefault());
  button.addEventListener("click", () => button.blur());
}
for (const button of document.querySelectorAll("[data-answer]")) {
  button.addEventListener("click", () => answer(button.dataset.answer));
}
element("undo").addEventListener("click", undo);
element("continue").addEventListener("click", resume);
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  // Shift with an arrow key selects text.
  if (event.shiftKey && key.startsWith("arrow")) return;
  if (Object.hasOwn(KEYS, key)) answer(KEYS[key]);
  else if (key === "u") undo();
  else if (key === "enter" && event.target === document.body) resume();
  else return;
  event.preventDefault();
});
send("state");
