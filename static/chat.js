// The chat page: applies the server's stream of HTML.
const byId = (id) => document.getElementById(id);
const [scroller, transcript] = ["content", "transcript"].map(byId);
const tellWidget = (name, detail) =>
  frameElement?.dispatchEvent(new frameElement.ownerDocument.defaultView.CustomEvent(name, { detail, composed: true }));

// Drawing

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function put(id, html) {
  const old = byId(id);
  const fresh = parse(html).firstElementChild;
  // A draft always starts over, since its text is sent again on each connection.
  if (old?.dataset.revision === fresh.dataset.revision && !old.tail) return;
  const focused = old?.contains(document.activeElement) && document.activeElement.id;
  if (old?.querySelector(".step[open]")) fresh.querySelector(".step")?.setAttribute("open", "");
  if (old) old.replaceWith(fresh);
  else transcript.append(fresh);
  if (focused) byId(focused)?.focus();
  htmx.process(fresh);
  htmx.trigger(fresh, "htmx:load", { elt: fresh });
}

function arrange(order) {
  const wanted = new Set(order);
  for (const item of [...transcript.children]) if (!wanted.has(item.id)) item.remove();
  let next = transcript.firstElementChild;
  for (const item of order.map(byId)) {
    if (item === next) next = next.nextElementSibling;
    else transcript.insertBefore(item, next);
  }
  document.title = document.querySelector("h1").textContent;
}

// A browser lays out the whole of a block whenever it grows, so a long draft is kept in pieces.
const PIECE_BLOCKS = 32;
const PIECE_CHARACTERS = 2000;
const LONG_HTML = 20_000;
const newPiece = () => Object.assign(document.createElement("div"), { className: "piece" });

function write({ id, closed, open, plain }) {
  const item = byId(id);
  const tail = (item.tail ??= item.querySelector("[data-open]"));
  if (plain !== undefined) return extend(tail, plain, item.entered);
  // Text goes on inside the open block, but after a long paragraph or list, which is then left as it is.
  item.entered = open.length > LONG_HTML ? "pre, pre > code" : "p, ul, ol, li, blockquote, pre, pre > code";
  if (closed) {
    if ((tail.previousElementSibling?.childElementCount ?? Infinity) >= PIECE_BLOCKS) tail.before(newPiece());
    tail.previousElementSibling.append(parse(closed));
  }
  tail.replaceChildren(parse(open));
}

// A full piece ends with its line, so that no seam shows, unless the line alone would fill one.
function extend(block, text, entered) {
  while (entered && block.lastElementChild?.matches(entered)) block = block.lastElementChild;
  if (block.lastElementChild?.matches("table")) return; // Its rows come with the next drawing, and not as raw text.
  const piece = block.lastElementChild?.matches(".piece") ? block.lastElementChild : block;
  const held = piece.textContent;
  const lineEnd = text.indexOf("\n") + 1;
  const full = held.length - (lineEnd ? 0 : held.lastIndexOf("\n")) > PIECE_CHARACTERS;
  piece.append(full ? text.slice(0, lineEnd) : text);
  if (full) block.appendChild(newPiece()).append(text.slice(lineEnd));
}

// The page follows the end of the transcript until the reader scrolls up.
let following = location.hash !== "#earlier";
let scrolledTo = 0;
scroller.addEventListener("scroll", () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  if (atEnd || scroller.scrollTop < scrolledTo) following = atEnd;
  scrolledTo = scroller.scrollTop;
  byId("latest").hidden = following || !transcript.dataset.live;
});
byId("latest").addEventListener("click", () => {
  following = true;
  scroller.scrollTo(0, scroller.scrollHeight);
  scroller.focus();
});
const follower = new ResizeObserver(() => following && transcript.dataset.live && scroller.scrollTo(0, scroller.scrollHeight));
follower.observe(transcript);
follower.observe(scroller);

// Copying a selection gives both rich and plain text, and works on a site without HTTPS.
transcript.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  getSelection().selectAllChildren(button.closest("[data-revision]").querySelector(".answer"));
  if (document.execCommand("copy")) button.dataset.copy = "done";
  getSelection().removeAllRanges();
  setTimeout(() => (button.dataset.copy = ""), 1500);
});

// A citation opens its source.
transcript.addEventListener("click", (event) => {
  const source = byId(event.target.closest('.answer a[href^="#source-"]')?.hash.slice(1));
  if (!source) return;
  event.preventDefault();
  following = false;
  source.open = true;
  source.querySelector("summary").focus();
  source.scrollIntoView({ block: "nearest" });
});

// A dialog that is closed forgets what was typed in it.
document.addEventListener("beforetoggle", ({ target, newState }) => {
  if (newState !== "open" || !target.matches(".dialog")) return;
  target.querySelector("form")?.reset();
  for (const place of target.querySelectorAll("[data-problem]")) place.textContent = "";
}, true);

// The connection

const SILENCE_MS = 45_000;
let connection;
// The milliseconds until the page asks again, if the server has named them, as it does for polling.
let pollIn;

async function listen(controller, heard) {
  let silence = setTimeout(() => controller.abort(), SILENCE_MS);
  const url = new URL(transcript.dataset.live, location.href);
  url.searchParams.set("revision", transcript.dataset.revision ?? "");
  const response = await fetch(url, { signal: controller.signal });
  if (response.status === 404) return location.assign(byId("new-chat").href);
  if (response.status === 401) return location.reload();
  if (!response.ok) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done && controller === connection; ) {
    clearTimeout(silence);
    silence = setTimeout(() => controller.abort(), SILENCE_MS);
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const { html = {}, order, revision, text = [], activity, poll } = JSON.parse(line.slice(5));
      for (const [id, item] of Object.entries(html)) put(id, item);
      if (order) arrange(order);
      if (revision !== undefined) transcript.dataset.revision = revision;
      text.forEach(write);
      if (activity) tellState(activity);
      pollIn = poll;
      heard();
    }
  }
}

// A hidden tab lets go, because a browser has only six connections to a site.
async function connect(failures = 0) {
  connection?.abort();
  const mine = (connection = new AbortController());
  if (document.hidden || !transcript.dataset.live) return;
  const heard = () => {
    failures = 0;
    byId("offline").hidden = true;
  };
  await listen(mine, heard).catch(() => {});
  if (mine !== connection) return;
  byId("offline").hidden = failures === 0;
  setTimeout(() => mine === connection && connect(failures + 1), (!failures && pollIn) || Math.min(250 * 2 ** failures, 8000));
}

document.addEventListener("visibilitychange", () => connect());
addEventListener("online", () => connect());
// Some writes cause no event, and a page that polls gets none, so it asks for a fresh look.
htmx.on("htmx:afterRequest", ({ detail: { successful, elt } }) => {
  if (!successful || !(pollIn || "refresh" in elt.dataset)) return;
  if ("refresh" in elt.dataset) elt.closest(":popover-open")?.hidePopover();
  connect();
});
connect();

// The composer calls this when the server has taken a message.
function follow({ threadId, live, page, queued }) {
  following = true;
  const isNew = !transcript.dataset.live;
  if (isNew) {
    Object.assign(transcript.dataset, { live, thread: threadId });
    history.replaceState(null, "", page);
  }
  tellState({ ...activity, running: true });
  if (isNew || queued) connect();
}

// The widget

let activity;
function tellState(now, opened = false) {
  activity = now;
  tellWidget("agora:state", { ...activity, threadId: transcript.dataset.thread ?? "", opened });
}
tellState(JSON.parse(transcript.dataset.activity), true);

document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector(":popover-open")) tellWidget("agora:close");
});
