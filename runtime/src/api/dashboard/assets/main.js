// Fetches the page for the address, keeps it up to date, and sends its forms.

import { call, device, Refusal, randomId, signIn, signOut } from "./edge.js";
import { follow } from "./feed.js";
import { morph } from "./morph.js";
import { forgetComments, restoreComments, withComments } from "./review.js";

/** However fast the feed tells of changes, and while an agent writes. */
const REFRESH_GAP_MS = 700;
/** For ages and waits, which change with no word from the feed. */
const IDLE_REFRESH_MS = 30_000;
const PROBLEM_SHOWN_MS = 12_000;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const main = element("main");
const address = () => location.pathname + location.search;

let shown = { address: "", html: "" };
/** Only the reply to the latest request is shown. */
let requests = 0;
let isLoading = false;
let isStale = false;
let loadedAt = 0;
let refreshTimer = 0;
let problemTimer = 0;

async function load() {
  const request = ++requests;
  [isLoading, isStale] = [true, false];
  clearTimeout(refreshTimer);
  const html = await fetchPage();
  if (request !== requests) return;
  [isLoading, loadedAt] = [false, performance.now()];
  if (html === null) isStale = true;
  else show(html);
  planRefresh();
}

/** `null` if the edge is out of touch. */
async function fetchPage() {
  if (!device()) return element("signed-out").innerHTML;
  try {
    return await (await call(`/pages${address()}`)).text();
  } catch (error) {
    if (!device()) return element("signed-out").innerHTML;
    if (!(error instanceof Refusal) || error.status >= 500) {
      showContact(false);
      return null;
    }
    const page = parse(element("refused").innerHTML);
    page.querySelector(".reason")?.append(error.message);
    return page.outerHTML;
  }
}

function planRefresh() {
  clearTimeout(refreshTimer);
  if (isLoading || document.hidden) return;
  const gap = isStale || main.querySelector("[data-streaming]") ? REFRESH_GAP_MS : IDLE_REFRESH_MS;
  refreshTimer = setTimeout(load, loadedAt + gap - performance.now());
}

function markStale() {
  isStale = true;
  planRefresh();
}

/** @param {string} html */
function parse(html) {
  const template = Object.assign(document.createElement("template"), { innerHTML: html });
  return /** @type {HTMLElement} */ (template.content.firstElementChild);
}

/** @param {string} html */
function show(html) {
  showContact(true);
  element("sign-out").hidden = !device();
  const before = shown;
  shown = { address: address(), html };
  if (before.address === shown.address && before.html === html) return;
  const page = parse(html);
  if (before.address === shown.address && main.firstElementChild) update(main.firstElementChild, page);
  else arrive(page, before.address === "");
  document.title = `${page.dataset.title} · iop`;
  restoreDrafts();
  restoreComments();
}

/** @param {Element} old @param {HTMLElement} page */
function update(old, page) {
  const end = () => document.documentElement.scrollHeight - innerHeight;
  const follows = old.hasAttribute("data-streaming") && scrollY > 0 && scrollY > end() - 40;
  const isNew = [...page.querySelectorAll(".approval")].some(({ id }) => !document.getElementById(id));
  if (isNew) element("announcement").textContent = `An agent asks for permission. ${new Date().toLocaleTimeString()}`;
  morph(old, page);
  if (follows && "streaming" in page.dataset) scrollTo(0, end());
}

/** @param {HTMLElement} page @param {boolean} isFirst */
function arrive(page, isFirst) {
  main.replaceChildren(page);
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === location.pathname ? "page" : null;
  }
  if (!isFirst) main.focus({ preventScroll: true });
  const anchor = document.getElementById(location.hash.slice(1));
  if (anchor) anchor.scrollIntoView();
  else scrollTo(0, history.state?.scrollY ?? 0);
  const also = page.querySelector("[data-also-fetch]")?.getAttribute("data-also-fetch");
  if (also) call(also).then(markStale, () => {});
}

/** @param {boolean} isInTouch */
function showContact(isInTouch) {
  const words = isInTouch || !device() ? "" : "Out of touch with the edge, so this page may be old. Trying again…";
  if (element("contact").textContent !== words) element("contact").textContent = words;
}

/** @param {unknown} error */
function showProblem(error) {
  const message = error instanceof Refusal ? error.message : "the edge did not answer; try again, which is safe";
  element("problem").textContent = message;
  clearTimeout(problemTimer);
  problemTimer = setTimeout(() => element("problem").replaceChildren(), PROBLEM_SHOWN_MS);
}

/** @param {string} to */
function go(to) {
  history.replaceState({ scrollY }, "");
  history.pushState(null, "", to);
  shown = { address: "elsewhere", html: "" };
  return load();
}

/** @param {HTMLFormElement} form */
const draftKey = (form) => `iop-draft-${form.id}`;

function restoreDrafts() {
  for (const box of main.querySelectorAll("textarea")) {
    if (box.form && !box.value) box.value = sessionStorage.getItem(draftKey(box.form)) ?? "";
  }
}

/** @param {HTMLFormElement} form */
function filledFields(form) {
  return Object.fromEntries([...new FormData(form)].flatMap(([name, value]) => (value ? [[name, `${value}`]] : [])));
}

/** What each form last sent with no answer. Sent again with the same key, it is not done twice. */
const unanswered = new Map();

/** @param {HTMLFormElement} form @param {string} path */
async function post(form, path) {
  const fields = { ...JSON.parse(form.dataset.body ?? "{}"), ...filledFields(form) };
  if (form.matches(".reply")) fields.prompt = withComments(fields.prompt ?? "");
  const body = JSON.stringify(fields);
  const request = `${path} ${body}`;
  if (!unanswered.has(request)) unanswered.set(request, randomId());
  const response = await call(path, { method: "POST", body, headers: { "idempotency-key": unanswered.get(request) } });
  unanswered.delete(request);
  sessionStorage.removeItem(draftKey(form));
  if (form.matches(".reply")) forgetComments();
  form.reset();
  element("problem").replaceChildren();
  const next = form.dataset.go ?? response.headers.get("location")?.replace(/^\/v1/, "");
  await (next && next !== address() ? go(next) : load());
  if (!form.isConnected) main.focus({ preventScroll: true });
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.post) return go(`${form.getAttribute("action")}?${new URLSearchParams(filledFields(form))}`);
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await post(form, form.dataset.post).catch((error) => {
    showProblem(error);
    markStale();
  });
  form.ariaBusy = null;
});

/** @param {HTMLElement} button */
async function copyLine(button) {
  const line = /** @type {HTMLElement} */ (button.previousElementSibling);
  getSelection()?.selectAllChildren(line);
  // Without HTTPS there is only the old way.
  if (isSecureContext) await navigator.clipboard.writeText(line.textContent ?? "");
  else document.execCommand("copy");
  button.textContent = "Copied";
}

document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.matches("[data-copy]")) return copyLine(target);
  if (target.id === "sign-out") return signOut().then(load, showProblem);
  const to = target.closest("a")?.getAttribute("href");
  if (!to?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(to);
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.form) sessionStorage.setItem(draftKey(target.form), target.value);
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.dataset.choose) go(target.dataset.choose + target.value);
});

document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target instanceof HTMLTextAreaElement) target.form?.requestSubmit();
});

/** The code is in the fragment, which no server is sent, and it leaves the address bar at once. */
async function enter() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) {
    history.replaceState(null, "", address());
    await signIn(code).catch(showProblem);
  }
  await load();
}

history.scrollRestoration = "manual";
addEventListener("popstate", enter);
addEventListener("storage", markStale);
document.addEventListener("visibilitychange", markStale);
await enter();
follow((news) => {
  if (news === "lost") showContact(false);
  if (news !== "quiet") markStale();
});
