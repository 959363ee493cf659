// A scripted agent on ACP, which really edits files. Words in the prompt choose what it does.
// `node agent.mjs thorough` also adds a test, and `node agent.mjs quick` does not.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";

const HOSTILE = `<script>window.owned = 1</script> <img src="http://127.0.0.1:9/a" onerror="window.owned = 1">`;
const FIX = [
  "  const sum = lines.reduce((all, line) => all + line.price * line.count, 0);\n  return sum * (1 - discount);",
  "  const cents = lines.reduce((all, line) => all + toCents(line.price) * line.count, 0);\n" +
    "  return Math.round(cents * (1 - discount)) / 100;",
];

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const update = (update) => send({ method: "session/update", params: { sessionId: "s", update } });
const say = (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
let calls = 0;
let answered;

function use(title, kind, rawInput, text = "") {
  const toolCallId = `call-${++calls}`;
  update({ sessionUpdate: "tool_call", toolCallId, title, kind, rawInput, status: "in_progress" });
  const content = [{ type: "content", content: { type: "text", text } }];
  update({ sessionUpdate: "tool_call_update", toolCallId, status: "completed", content });
}

async function ask(title, kind, rawInput) {
  const options = ["allow_once", "reject_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
  const toolCall = { toolCallId: `call-${++calls}`, title, kind, rawInput };
  send({ id: "ask", method: "session/request_permission", params: { sessionId: "s", toolCall, options } });
  const { outcome } = await new Promise((resolve) => {
    answered = resolve;
  });
  say(outcome.optionId === "allow_once" ? "That was allowed." : "That was denied.");
}

function fixRounding() {
  const cart = readFileSync("src/cart.js", "utf8");
  say("I will look at how the total is worked out.");
  use("Read", "read", { file_path: "src/cart.js" }, cart);
  const helper = "\nfunction toCents(price) {\n  return Math.round(price * 100);\n}\n";
  writeFileSync("src/cart.js", cart.replace(...FIX) + helper);
  use("Edit", "edit", { file_path: "src/cart.js", old_string: FIX[0], new_string: FIX[1] });
  say("Totals were summed as floats, so `0.1 + 0.2` came out as `0.30000000000000004`.\n\n");
  say("- `total` now adds **whole cents**, and rounds once, after the discount.\n");
  if (process.argv[2] !== "thorough") return;
  mkdirSync("test", { recursive: true });
  const lines = "[{ price: 0.1, count: 1 }, { price: 0.2, count: 1 }]";
  writeFileSync("test/cart.test.js", `test("cents add up", () => {\n  assert.equal(total(${lines}), 0.3);\n});\n`);
  say("- A new test covers that case.\n");
}

const SCRIPTS = [
  [/Comments on your change/, () => say("I have read your comments.")],
  [
    /hostile/,
    async () => {
      writeFileSync(`<img src=x onerror="window.owned = 1">.txt`, `${HOSTILE}\n`);
      use(HOSTILE, "other", { command: HOSTILE, [HOSTILE]: HOSTILE }, HOSTILE);
      await ask(HOSTILE, "execute", { command: HOSTILE });
      say(
        `\n\n${HOSTILE}\n\n[press](javascript:window.owned=1) ![remote](http://127.0.0.1:9/b) [fine](https://example.com)`,
      );
    },
  ],
  [
    /write (\d+) lines/,
    ([, count]) => {
      for (let file = 0; file < 20; file++) {
        const lines = Array.from(
          { length: count / 20 },
          (_, line) => `export const value${line} = compute(${file}, ${line});\n`,
        );
        writeFileSync(`generated-${file}.js`, lines.join(""));
      }
    },
  ],
  [
    /make (\d+) calls/,
    async ([, count]) => {
      for (let call = 1; call <= count; call++) use("Bash", "execute", { command: `step ${call}` }, "done");
    },
  ],
  [
    /Hold at (\S+)/,
    async ([, gate]) => {
      say("Reading the **orders** module first.");
      while (!existsSync(gate)) await pause(20);
      say(" Now the second half.");
      while (!existsSync(`${gate}-2`)) await pause(20);
    },
  ],
  [
    /Upgrade/,
    () => ask("Bash", "execute", { command: "npm install payments-client@4", description: "Install the new client" }),
  ],
  [
    /Rename/,
    () =>
      ask("Edit", "edit", {
        file_path: "../shared/money.js",
        old_string: "export const CCY = 'EUR';",
        new_string: "export const CURRENCY = 'EUR';",
      }),
  ],
  [/cache/, () => say("Should the cache be kept for each customer, or shared by all?")],
  [/./, fixRounding],
];

async function reply({ method, params }) {
  if (method === "initialize") return { protocolVersion: 1, agentCapabilities: {} };
  if (method === "session/new") return { sessionId: "s" };
  if (method !== "session/prompt") return {};
  const prompt = params.prompt.map((block) => block.text).join("\n");
  const [pattern, script] = SCRIPTS.find(([pattern]) => pattern.test(prompt));
  await script(prompt.match(pattern));
  return { stopReason: "end_turn" };
}

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const message = JSON.parse(line);
    if (!message.method) answered(message.result);
    else if (message.method === "session/cancel") process.exit();
    else send({ id: message.id, result: await reply(message) });
  })
  .on("close", () => process.exit());
