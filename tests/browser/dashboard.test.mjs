// The dashboard, as a person at a desk and one with a phone use it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Fleet, launchBrowser, require, scripted, waitFor } from "./rig.mjs";

const AXE = readFileSync(require.resolve("axe-core/axe.min.js"), "utf8");
const SCREENS = {
  desk: { viewport: { width: 1440, height: 900 } },
  phone: { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true },
};
const CART = `import { rates } from "./tax.js";

export function total(lines, discount = 0) {
  const sum = lines.reduce((all, line) => all + line.price * line.count, 0);
  return sum * (1 - discount);
}

export function tax(amount, country) {
  return amount * rates[country];
}
`;
const CHECK = ["--check", "node --check src/cart.js && echo 'src/cart.js is sound'"];
const ASK = ["--approvals", "ask"];

let browser;
before(async () => {
  browser = await launchBrowser();
});
after(() => browser.close());

/** Closed at the end, and not before a test's browser, which would otherwise see its stream break. */
const fleets = [];
after(() => Promise.all(fleets.map((fleet) => fleet.close())));

async function startFleet(edgeKeys) {
  const fleet = await Fleet.start(
    {
      desk: { mock: true, cli: { profiles: { claude: scripted("thorough"), max: { agent: "claude" } } } },
      laptop: { cli: { profiles: { codex: scripted("quick"), pro: { agent: "codex" } } } },
    },
    edgeKeys,
  );
  fleet.commit({ "src/cart.js": CART });
  return fleet;
}

/** A browser that has followed the link of `iop open`. Its test fails on any error that it does not expect. */
async function visit(t, fleet, screen, expected = /^$/) {
  const context = await browser.newContext({ ...SCREENS[screen], timezoneId: "Europe/Berlin" });
  const errors = [];
  context.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  context.on("weberror", (thrown) => errors.push(thrown.error().stack));
  context.on("request", (request) => request.url().startsWith(fleet.url) || errors.push(`asked for ${request.url()}`));
  t.after(async () => {
    await context.close();
    assert.deepEqual(
      errors.filter((error) => !expected.test(error)),
      [],
    );
  });
  const page = await context.newPage();
  await page.goto(await fleet.iop("open", "--print"));
  await page.getByRole("heading", { name: "Needs you", exact: true }).waitFor();
  return page;
}

const see = (page, text) => page.getByText(text).first().waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).first().click();
const open = (page, name) => page.getByRole("link", { name }).first().click();

/** Checks the page in light and in dark, and keeps a picture of each. */
async function inspect(page, name) {
  await page.evaluate(AXE);
  const { width } = page.viewportSize();
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate("axe.run({ preload: false })");
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
      [],
      name,
    );
    const path = join(process.env.SCREENSHOTS, `${name}-${width}-${colorScheme}.png`);
    await page.screenshot({ path, fullPage: true, caret: "initial" });
  }
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${name} scrolls sideways`);
}

async function tour(page, fleet, stops) {
  for (const [name, address, text] of stops) {
    await page.goto(fleet.url + address);
    await see(page, text);
    await inspect(page, name);
  }
}

for (const screen of Object.keys(SCREENS)) {
  describe(`on a ${screen}`, () => {
    test("each empty page says what to do", async (t) => {
      const fleet = await Fleet.start({ desk: { mock: true } });
      fleets.push(fleet);
      const page = await visit(t, fleet, screen, /status of 404/);
      await tour(page, fleet, [
        ["empty-inbox", "/", "iop task"],
        ["empty-new", "/new", "The edge has no repository yet"],
        ["empty-history", "/history", "Start something"],
        ["empty-tasks", "/history?of=tasks", "No tasks"],
        ["empty-fleet", "/fleet", "iop up --notify"],
        ["missing", "/tasks/9", "there is no task 9"],
      ]);
      await press(page, "Sign out");
      await see(page, "Sign in from a terminal");
      await inspect(page, "signed-out");
      await waitFor("its token to go", async () => (await fleet.api("/v1/tokens")).tokens.length === 0);
    });

    test("a morning: see what needs you, answer, review and reply", async (t) => {
      const fleet = await startFleet({ notify: [{ command: "true" }, { ntfy: "http://127.0.0.1:9/topic" }] });
      fleets.push(fleet);
      await fleet.stop("edge");
      fleet.config.nodes[1].adapters.cli.profiles.gemini = { agent: "gemini" };
      await fleet.startEdge();
      const ready = await fleet.doTask("claude", "Fix the rounding of cart totals", ...CHECK);
      await fleet.doTask("codex", "Add a cache for tax rates");
      const failing = ["--rounds", "1", "--check", "echo 'not ok 3 - a refund of 0.30 is 0.3'; false"];
      const failed = await fleet.doTask("codex", "Make refunds round as totals do", ...failing);
      const [first] = (await fleet.startTask("claude,codex", "Keep money in whole cents", "--each", ...CHECK)).split(
        "\n",
      );
      const running = await fleet.startTask("claude", `Split the orders module\nHold at ${fleet.folder}/gate`);
      const asking = await fleet.startTask("claude", "Upgrade the payments client", ...ASK);
      await fleet.startTask("codex", "Rename the currency constant", ...ASK);
      await fleet.api("/v1/receivers/test", {});
      const page = await visit(t, fleet, screen);
      await see(page, "npm install payments-client@4");
      await see(page, "+export const CURRENCY");
      await page.getByRole("heading", { name: "To review 3" }).waitFor();
      await see(page, "more problem");
      await tour(page, fleet, [
        ["inbox", "/", "kept for each customer"],
        ["task-changes", `/tasks/${ready}`, "toCents(line.price)"],
        ["task-activity", `/tasks/${ready}?view=activity`, "Read: src/cart.js"],
        ["task-failed", `/tasks/${failed}`, "not ok 3"],
        ["task-asking", `/tasks/${asking}`, "Waiting for an approval"],
        ["compare", `/tasks/${first}/group`, "2 tasks side by side"],
        ["new-task", "/new", "Starts from main at"],
        ["history", "/history", "Add a cache"],
        ["fleet", "/fleet", "% left"],
      ]);

      await see(page, "`gemini` was not found on the node");

      await open(page, "Inbox");
      await page.locator(".approval", { hasText: "npm install" }).getByRole("button", { name: "Allow" }).click();
      await see(page, "That was allowed.");
      await press(page, "Deny");
      await see(page, "That was denied.");

      await open(page, "Fix the rounding of cart totals");
      await press(page, "Copy");
      await see(page, "Copied");
      await press(page, "Comment on removed line 5");
      await page.keyboard.type("Why did this go?");
      await page.keyboard.press("Escape");
      await page.keyboard.press("ArrowDown");
      await page.keyboard.press("Enter");
      await page.keyboard.type("Name it totalCents.");
      await page.getByLabel("Reply", { exact: true }).fill("Two things.");
      await page.reload();
      await see(page, "2 comments on the diff");
      await inspect(page, "task-comments");
      await press(page, "Send reply");
      await see(page, "I have read your comments.");
      const { messages } = await fleet.api(`/v1/tasks/${ready}?wait=60`);
      const replies = messages.filter(({ role }) => role === "user").map(({ text }) => text.split("\n\n"));
      assert.deepEqual(replies, [
        [
          "Two things.",
          "Comments on your change:",
          "src/cart.js, removed line 5:\n> -  return sum * (1 - discount);\nWhy did this go?",
          "src/cart.js, line 4:\n> +  const cents = lines.reduce((all, line) => all + toCents(line.price) * line.count, 0);\nName it totalCents.",
        ],
      ]);

      await page.goto(`${fleet.url}/tasks/${running}`);
      await see(page, "module first.");
      await page.getByLabel("Reply", { exact: true }).fill("half typed");
      fleet.write("gate", "");
      await see(page, "Now the second half.");
      await page.keyboard.type(", and the rest");
      assert.equal(await page.getByLabel("Reply", { exact: true }).inputValue(), "half typed, and the rest");
      for (const [button, state] of [
        ["Cancel", "cancelled"],
        ["Drop", "dropped"],
        ["Retry", "running"],
      ]) {
        await press(page, button);
        await page.locator(".heading .badge", { hasText: state }).waitFor();
      }
    });

    test("new work: a task from the latest base, a chat, and a search for it", async (t) => {
      const fleet = await startFleet();
      fleets.push(fleet);
      await fleet.doTask("claude", "Fix the rounding of cart totals", ...CHECK);
      const page = await visit(t, fleet, screen);
      await open(page, "New");
      await page.getByLabel("What is to be done").fill("Write a note");
      await page.getByLabel("Agent", { exact: true }).selectOption("mock/mock-echo");
      await press(page, "Start the task");
      await see(page, "iop apply 2");
      const [first, second] = [await fleet.api("/v1/tasks/1"), await fleet.api("/v1/tasks/2")];
      assert.deepEqual([second.base, second.check.command], [first.base, CHECK[1]]);

      await open(page, "New");
      await open(page, "Chat");
      await page.getByLabel("Your message").fill("What is a good name for a pangolin?");
      await page.getByLabel("Agent").selectOption("cli/max");
      await inspect(page, "new-chat");
      await press(page, "Send");
      await see(page, "reply:What is a good name");
      await page.getByLabel("Your next message").fill("And for two?");
      await page.keyboard.press("Control+Enter");
      await see(page, "reply:And for two?");
      await see(page, "reply:What is a good name");
      await inspect(page, "chat");

      await open(page, "History");
      await page.getByLabel("Words").fill("pangolin");
      await page.getByLabel("Filter by state").selectOption("complete");
      await press(page, "Search");
      await waitFor("the one match", async () => (await page.locator(".rows > li").count()) === 1);
      assert.equal(new URL(page.url()).search, "?words=pangolin&state=complete");
      await page.goBack();
      await see(page, "Write a note");
    });
  });
}

describe("whatever the screen", () => {
  let fleet;
  before(async () => {
    fleet = await startFleet();
  });
  after(() => fleet.close());

  test("an agent's words, a file's name and a diff stay text", async (t) => {
    const page = await visit(t, fleet, "desk");
    const isHarmless = async () => {
      await see(page, "<script>window.owned = 1</script>");
      assert.equal(await page.locator("main :is(script, img, iframe, [onerror], [href^='javascript' i])").count(), 0);
      assert.equal(await page.evaluate("window.owned"), undefined);
    };
    const id = await fleet.startTask("claude", "Be hostile <img src=x>", ...ASK);
    await isHarmless();
    await press(page, "Allow");
    await fleet.api(`/v1/tasks/${id}?wait=60`);
    for (const view of ["activity", "changes"]) {
      await page.goto(`${fleet.url}/tasks/${id}?view=${view}`);
      await see(page, "press [image: remote]");
      await isHarmless();
      assert.deepEqual(await page.locator(".prose a").allTextContents(), ["fine"]);
    }
    await see(page, `<img src=x onerror="window.owned = 1">.txt`);
  });

  test("a used link and a removed token let nobody in", async (t) => {
    const page = await visit(t, fleet, "desk", /status of 40[13]|ERR_INCOMPLETE_CHUNKED/);
    assert.equal(page.url(), `${fleet.url}/`);
    assert.deepEqual(await page.context().cookies(), []);
    const link = await fleet.iop("open", "--print");
    const { tokens } = await fleet.api("/v1/tokens");
    await Promise.all([page.waitForResponse("**/sign-in"), page.goto(link)]);
    assert.deepEqual((await fleet.api("/v1/tokens")).tokens, tokens, "a device keeps its token");
    await fleet.iop("remove-token", tokens.at(-1).name);
    await see(page, "Sign in from a terminal");
    await page.goto(link);
    await see(page, "this link has been used");
  });

  test("a long diff and a long run say what is left out, and lead to it", async (t) => {
    const page = await visit(t, fleet, "desk");
    await page.goto(`${fleet.url}/tasks/${await fleet.doTask("claude", "write 3000 lines")}`);
    await see(page, "Part 1 of 2");
    await page.getByText("Go to a file").click();
    await open(page, "generated-9.js");
    await see(page, "compute(9, 149)");
    await page.goto(`${fleet.url}/tasks/${await fleet.doTask("claude", "make 200 calls")}`);
    await see(page, "step 200");
    await open(page, "Show earlier");
    await page.getByText("Bash: step 1", { exact: true }).waitFor();
  });

  test("ten tabs share one stream, and catch up after their reader and the edge have gone", async (t) => {
    const first = await visit(
      t,
      fleet,
      "desk",
      /ERR_CONNECTION_REFUSED|ERR_INCOMPLETE_CHUNKED|ERR_CONNECTION_RESET|ERR_EMPTY|status of 503/,
    );
    const context = first.context();
    const pages = [];
    for (let tab = 0; tab < 9; tab++) {
      pages.push(await context.newPage());
      await pages[tab].goto(`${fleet.url}/history`);
      await see(pages[tab], "History");
    }
    const allSee = async (prompt) => {
      await fleet.api("/v1/runs", { target: "mock-echo", prompt });
      // Sooner than a page would ask by itself.
      await Promise.all(pages.map((page) => page.getByText(prompt).waitFor({ timeout: 25_000 })));
    };
    await allSee("seen in all tabs");
    const streams = new Set();
    context.on("request", (request) => request.url().endsWith("/v1/events") && streams.add(request));
    context.on("requestfailed", (request) => streams.delete(request));
    await first.close();
    await allSee("seen without the first");
    await waitFor("one stream", () => streams.size === 1);

    await fleet.stop("edge");
    await Promise.all(pages.map((page) => see(page, "Out of touch")));
    await inspect(pages[0], "out-of-touch");
    await fleet.startEdge();
    await allSee("seen after a restart");
    await pages[0].getByText("Out of touch").waitFor({ state: "hidden" });
  });
});
