// Keeps the page live, and sends its buttons and dialogs to the API.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
// Without the user name and password that the address may hold, which fetch() refuses.
const here = () => location.origin + location.pathname + location.search;
const api = (path) => new URL(`${document.body.dataset.root}api/${path}`, here());

// Live updates

const SHORTEST_PAUSE = 2000;
let timer, latest = 0, isLive = true, aimedAt = 0;

/** Changes `old` to look like `fresh`, leaving focus, typing, scrolling and open sections alone. */
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old === document.activeElement && old.matches("input, select"))) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const kept = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !kept.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? [...old.children].find((other) => other.id === child.id) : next;
    if (twin?.nodeName !== child.nodeName || twin.id !== child.id) {
      old.insertBefore(child, next);
      continue;
    }
    if (twin === next) next = next.nextSibling;
    else old.insertBefore(twin, next);
    morph(twin, child);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

/** Rows must not move under a pointer that is about to click, nor text change while it is selected. */
const isInUse = () => performance.now() - aimedAt < 1500 || !getSelection().isCollapsed;

async function refresh(forced = false) {
  clearTimeout(timer);
  const turn = ++latest, started = performance.now();
  if (forced || (isLive && !document.hidden && !isInUse())) {
    try {
      const response = await fetch(here(), { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(15000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      if (!$("#nav", page)) throw new Error(response.statusText);
      if (forced || !isInUse()) for (const part of ["#nav", "#main"]) morph($(part), $(part, page));
      showLiveness(response.status < 500);
    } catch {
      showLiveness(false);
    }
  }
  // A page that is slow to make is asked for less often.
  const pause = Math.min(Math.max(SHORTEST_PAUSE, 30 * (performance.now() - started)), 10000);
  if (turn !== latest) return;
  if (isLive && $("[data-follow]")) {
    history.replaceState(null, "", $("[data-follow]").search);
    timer = setTimeout(refresh, 200);
  } else timer = setTimeout(refresh, pause);
}

function showLiveness(isReachable) {
  const button = $("#live");
  button.textContent = !isLive ? "Paused" : isReachable ? "Live" : "Offline";
  button.setAttribute("aria-pressed", isLive);
  button.classList.toggle("offline", isLive && !isReachable);
}

// Actions

let toastTimer;

function toast(text, kind = "", seconds = 4) {
  Object.assign($("#toast"), { textContent: text, className: kind });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), seconds * 1000);
}

/** Posts until the answer has no cursor. `fields` holds JSON text, since parsing it would round large numbers. */
async function post(path, fields, done) {
  let changed = 0, answer;
  const say = () => done.replace("#", `${changed.toLocaleString("en")} ${changed === 1 ? "job" : "jobs"}`);
  do {
    const all = answer ? { ...fields, cursor: JSON.stringify(answer.next) } : fields;
    const response = await fetch(api(path), {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Inproc-Queue": "1" },
      body: `{${Object.entries(all).map(([name, text]) => `"${name}":${text}`)}}`,
    });
    answer = await response.json().catch(() => ({ error: `the server answered with status ${response.status}` }));
    if (!response.ok || response.redirected) throw new Error(answer.error ?? response.statusText);
    changed += answer.changed ?? 0;
    if (answer.next) toast(`${say()} so far; keep this page open…`, "", 60);
  } while (answer.next);
  toast(say());
}

function confirmed(question, verb) {
  const dialog = $("#confirm");
  $("#question").textContent = question;
  $("[value=yes]", dialog).textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

const busy = new Set();

async function act(button) {
  const { post: path, body = "{}", done, confirm, then } = button.dataset;
  if (busy.has(path + body) || (confirm && !(await confirmed(confirm, button.textContent)))) return;
  busy.add(path + body);
  try {
    const fields = Object.entries(JSON.parse(body)).map(([name, value]) => [name, JSON.stringify(value)]);
    await post(path, Object.fromEntries(fields), done);
    if (then) return location.assign(then);
  } catch (error) {
    toast(error.message, "error", 10);
  } finally {
    busy.delete(path + body);
  }
  refresh(true);
}

function openDialog({ dialog: id, path, subject, values }) {
  const dialog = document.getElementById(id), form = $("form", dialog);
  form.reset();
  form.dataset.path = path;
  $(".subject", form).textContent = subject;
  $(".problem", form).textContent = "";
  for (const [name, value] of Object.entries(JSON.parse(values))) form.elements[name].value = value ?? "";
  dialog.showModal();
}

function jsonOf(field) {
  if (!("json" in field.dataset)) return JSON.stringify(field.type === "number" ? field.valueAsNumber : field.value);
  JSON.parse(field.value);
  return field.value;
}

async function submit(form) {
  if (busy.has(form)) return;
  busy.add(form);
  try {
    const filled = [...form.elements].filter((field) => field.name && field.value.trim());
    await post(form.dataset.path, Object.fromEntries(filled.map((f) => [f.name, jsonOf(f)])), form.dataset.done);
    form.closest("dialog").close();
    refresh(true);
  } catch (error) {
    $(".problem", form).textContent = error.message;
  } finally {
    busy.delete(form);
  }
}

// Wiring

function setTheme(theme) {
  if (theme) localStorage.inprocQueueTheme = document.documentElement.dataset.theme = theme;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.post) act(button);
  else if (button?.dataset.dialog) openDialog(button.dataset);
  else if (button?.matches("[data-close]")) button.closest("dialog").close();
  else if (button?.id === "theme") {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    setTheme((document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark");
  } else if (button?.id === "live") {
    isLive = !isLive;
    showLiveness(true);
    refresh();
  }
});
document.addEventListener("submit", (event) => {
  if (!event.target.dataset.done) return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener("change", ({ target }) => target.matches("[data-instant] select") && target.form.submit());
document.addEventListener("pointermove", ({ target }) => target.closest?.("tbody") && (aimedAt = performance.now()));
document.addEventListener("visibilitychange", () => refresh());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select") || !$("[type=search]")) return;
  event.preventDefault();
  $("[type=search]").focus();
});
document.addEventListener("DOMContentLoaded", () => {
  timer = setTimeout(refresh, $("[data-follow]") ? 0 : SHORTEST_PAUSE);
  // On a narrow screen, bring the current tab and the current job of a flow into view.
  for (const current of document.querySelectorAll("[aria-current], .here")) {
    const strip = current.closest("nav, .scroll"), box = current.getBoundingClientRect();
    strip.scrollLeft = box.left + box.width / 2 - strip.getBoundingClientRect().left - strip.clientWidth / 2;
  }
});
setTheme(localStorage.inprocQueueTheme);
