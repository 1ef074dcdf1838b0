// Keeps the pages current. They work without it, by reloading.
//
// In the inbox nothing moves unless the reader asks: new cards go at the end, and a card that has
// been decided keeps its place and size. So a click always lands on the request that was read.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
const say = (element, text) => element.textContent === text || (element.textContent = text);

async function request(url, options = {}) {
  const headers = { "x-requested-with": "fetch" };
  const response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(30_000) })
    .catch(() => Promise.reject(new Error("The console cannot be reached. Is it still running?")));
  if (response.ok) return response;
  const { title, text } = await response.json().catch(() => ({ text: response.statusText }));
  throw new Error(response.status === 503 ? `${title}. ${text}` : text);
}

async function freshPage() {
  const text = await (await request(location.pathname + location.search)).text();
  return new DOMParser().parseFromString(text, "text/html");
}

// Times

const relative = new Intl.RelativeTimeFormat("en");
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

function timeText(date, style) {
  if (style === "relative") {
    const seconds = (date - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    if (unit) return relative.format(Math.round(seconds / size), unit);
    return seconds > 5 ? "within a minute" : "just now";
  }
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : { day: "numeric", month: "short" };
  const second = style === "clock" ? "2-digit" : undefined;
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second, hourCycle: "h23" });
}

function showTimes() {
  for (const time of $$("time")) {
    const date = new Date(time.dateTime);
    time.title = date.toLocaleString();
    say(time, timeText(date, time.dataset.style));
  }
}

// The inbox

const disarm = (card, off) => $$("button", card).forEach((button) => (button.ariaDisabled = off));

function finish(card, label, kind = "") {
  card.classList.add("finished");
  disarm(card, true);
  Object.assign($(".pill", card), { textContent: label, className: `pill ${kind}` });
}

async function decide(event) {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  const card = form.closest(".card");
  if (button.ariaDisabled === "true") return;
  const body = new URLSearchParams(new FormData(form, button));
  card.ariaBusy = true;
  disarm(card, true);
  say($("#notice"), "");
  try {
    await request("/decide", { method: "POST", body });
    finish(card, button.dataset.done, button.value === "reject" ? "refused" : "allowed");
  } catch (error) {
    say($("#notice"), error.message);
    disarm(card, false);
  }
  card.ariaBusy = false;
}

async function updateInbox() {
  const { all, due } = await (await request("/waiting")).json();
  const waiting = new Set(all);
  const room = Number($("#cards").dataset.room);
  for (const card of $$(".card:not(.finished, [aria-busy=true])")) {
    if (!waiting.has(card.id)) finish(card, "No longer waiting");
  }
  const arrived = due.slice(0, room).filter((id) => !document.getElementById(id));
  const page = arrived.length ? await freshPage() : null;
  for (const card of arrived.map((id) => page.getElementById(id)).filter(Boolean)) {
    disarm(card, true); // it may appear under the pointer
    $("#cards").append(card);
    pause(700).then(() => card.matches(".finished") || disarm(card, false));
  }
  const count = all.filter((id) => document.getElementById(id) || due.includes(id)).length;
  say($("#count"), `${count.toLocaleString("en")} waiting`);
  document.title = `${count ? `(${count}) ` : ""}Inbox · Airlock`;
  $("#more").hidden = !room || count <= room;
}

// Activity

function inUse(part) {
  const selected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
  const pointedAt = matchMedia("(hover: hover)").matches && $("a:hover, summary:hover", part);
  return selected || pointedAt || $(":focus, details[open]", part);
}

async function updateActivity() {
  if (document.hidden) return;
  const page = await freshPage();
  for (const part of $$("[data-live]")) {
    if (!inUse(part)) part.replaceChildren(...page.getElementById(part.id).childNodes);
  }
}

async function keepCurrent(update, interval) {
  const live = $("#live");
  let trouble = "";
  for (;;) {
    showTimes();
    Object.assign(live, { hidden: false, className: trouble ? "key refused" : "key allowed" });
    say(live, trouble ? "Offline" : "Live");
    await pause(interval);
    const before = trouble;
    trouble = await update().then(() => "", (error) => error.message);
    if (trouble || before) say($("#notice"), trouble);
  }
}

$("#notice").addEventListener("click", () => say($("#notice"), ""));
if ($("#cards")) {
  $("#cards").addEventListener("submit", decide);
  $("#clear").addEventListener("click", () => {
    $$(".finished").forEach((card) => card.remove());
    $("#main").focus();
  });
  keepCurrent(updateInbox, 1000);
} else if ($("#live")) {
  keepCurrent(updateActivity, 2000);
}
