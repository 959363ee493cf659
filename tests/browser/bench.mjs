// How soon the dashboard's pages show in Chromium, on a large store, a long diff and a long run.

import { Fleet, launchBrowser, scripted } from "./rig.mjs";

const [RUNS, ROUNDS, GROWTH_MAX, USABLE_MS] = [100_000, 15, 2, 1000];
const fleet = await Fleet.start({ desk: { mock: true, cli: { profiles: { agent: scripted("quick") } } } });
const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
await page.addInitScript(() => {
  window.painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  window.shownAt = new Promise((done) => {
    const watch = new MutationObserver(() => document.querySelector("main h1") && done(window.painted()));
    watch.observe(document, { childList: true, subtree: true });
  });
});

async function median(measure) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push(await measure(round));
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

/** From the start of the navigation until the page is painted. It must then have this text. */
const timeToShow = (address, text) =>
  median(async () => {
    await page.goto(fleet.url + address);
    const time = await page.evaluate("window.shownAt");
    await page.getByText(text).first().waitFor();
    return time;
  });

/** From a click until what it opens is painted. */
const timeToPress = (selector) =>
  median((round) =>
    page
      .locator(selector)
      .nth(round)
      .evaluate(async (control) => {
        const pressedAt = performance.now();
        control.click();
        return (await window.painted()) - pressedAt;
      }),
  );

const rows = [];
const row = (name, ms, limit) => rows.push({ name, ms, limit });
try {
  await page.goto(await fleet.iop("open", "--print"));
  await page.getByText("Nothing needs you").waitFor();
  const empty = await timeToShow("/", "Nothing needs you");
  row("the first page, on an empty store", empty);
  for (let stored = 0; stored < RUNS; stored += 50) {
    const submit = (_, index) => fleet.api("/v1/runs", { target: "mock-echo", prompt: `run ${stored + index}` });
    const runs = await Promise.all(Array.from({ length: 50 }, submit));
    await fleet.api(`/v1/runs/${runs.at(-1).id}?wait=60`);
  }
  row("the first page, with 100,000 runs", await timeToShow("/", "Nothing needs you"), GROWTH_MAX * empty);
  row("the history, with those", await timeToShow("/history", "Older runs"), USABLE_MS);
  row("the fleet, with those", await timeToShow("/fleet", `${RUNS}`), USABLE_MS);

  fleet.commit({ README: "" });
  const long = await fleet.doTask("agent", "write 20000 lines");
  row("a diff of 20,000 lines", await timeToShow(`/tasks/${long}`, "Part 1 of 11"), USABLE_MS);
  row("opening a comment in it", await timeToPress(".line > button"), USABLE_MS / 5);
  const busy = await fleet.doTask("agent", "make 25000 calls");
  row("a run of 50,000 events", await timeToShow(`/tasks/${busy}`, /Left out: 49\d{3} earlier events/), USABLE_MS);
  row("unfolding a call in it", await timeToPress(".tool > summary"), USABLE_MS / 5);
} finally {
  await browser.close();
  await fleet.close();
}

console.log("| Figure | ms | Must reach |\n| --- | --- | --- |");
for (const { name, ms, limit } of rows) {
  console.log(`| ${name} | ${ms.toFixed(0)} | ${limit?.toFixed(0) ?? ""}${ms > limit ? ": MISSED" : ""} |`);
}
process.exitCode = rows.some(({ ms, limit }) => ms > limit) ? 1 : 0;
