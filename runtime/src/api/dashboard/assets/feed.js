// One tab reads `/v1/events` and tells the others, since a browser allows only six connections to a host.
// They agree on which by messages, because Web Locks would need HTTPS.

import { call, device, randomId } from "./edge.js";

/** The edge sends something every three seconds. */
const SILENCE_MAX_MS = 10_000;
const REDIAL_MS = 2_000;
const ROLL_CALL_MS = 300;

/** @typedef {"changed" | "quiet" | "lost"} News */

/**
 * A page is fetched whole, so no cursor is needed: each new connection counts as a change.
 * @param {(news: News) => void} hear
 */
export function follow(hear) {
  const me = randomId();
  const tabs = new BroadcastChannel("iop-feed");
  /** @type {AbortController | null} Set while this tab is the reader. */
  let leading = null;
  /** @type {News} */
  let latest = "quiet";
  let takeover = 0;

  /** @param {number} wait */
  function leadAfter(wait) {
    clearTimeout(takeover);
    takeover = setTimeout(lead, wait + Math.random() * ROLL_CALL_MS);
  }

  function stepDown() {
    leading?.abort();
    leading = null;
  }

  /** @param {News} news */
  function tell(news) {
    latest = news;
    tabs.postMessage({ from: me, news });
    hear(news);
  }

  async function lead() {
    if (leading) return;
    leading = new AbortController();
    const { signal } = leading;
    while (!signal.aborted) {
      if (device()) await read(signal, tell).catch(() => {});
      if (!signal.aborted) tell("lost");
      await new Promise((resume) => setTimeout(resume, REDIAL_MS));
    }
  }

  function join() {
    tabs.postMessage({ from: me, joins: true });
    leadAfter(ROLL_CALL_MS);
  }

  tabs.onmessage = ({ data }) => {
    if (data.joins) {
      if (leading) tell(latest === "lost" ? "lost" : "quiet");
    } else if (data.leaves) {
      leadAfter(0);
    } else if (!leading || data.from < me) {
      stepDown();
      leadAfter(SILENCE_MAX_MS);
      hear(data.news);
    }
  };
  addEventListener("pagehide", () => {
    if (leading) tabs.postMessage({ from: me, leaves: true });
    stepDown();
  });
  addEventListener("pageshow", (event) => event.persisted && join());
  // The reader may be a tab that the phone has put to sleep.
  document.addEventListener("visibilitychange", () => !document.hidden && join());
  join();
}

/** @param {AbortSignal} stop @param {(news: News) => void} tell */
async function read(stop, tell) {
  const silence = new AbortController();
  const giveUp = () => setTimeout(() => silence.abort(), SILENCE_MAX_MS);
  let watchdog = giveUp();
  const { body } = await call("/v1/events", { signal: AbortSignal.any([stop, silence.signal]) });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    clearTimeout(watchdog);
    watchdog = giveUp();
    tell(piece.value === ": keep-alive\n\n" ? "quiet" : "changed");
  }
}
