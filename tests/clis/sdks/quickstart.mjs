// The quick-start of Vercel's `ai`, as quickstarts.py has the others: `node quickstart.mjs MODEL LAST_REQUEST`.
// Node.js finds the packages only if this file lies beside `node_modules`.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [name, lastRequest] = process.argv.slice(2);
const model = openai(name);
const place = z.object({ city: z.string() });
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

const plain = await generateText({ model, prompt: "hello" });
assert.equal(plain.text, "reply:hello");

// The earlier answer goes back as a reference to its item.
const messages = [{ role: "user", content: "hello" }, ...plain.response.messages, { role: "user", content: "again" }];
assert.equal((await Array.fromAsync(streamText({ model, messages }).textStream)).join(""), "reply:again");
assert.match(readFileSync(lastRequest, "utf8"), /reply:hello/);

const tools = { weather: tool({ inputSchema: place, execute: ({ city }) => `sunny in ${city}` }) };
const loop = await generateText({ model, tools, stopWhen: stepCountIs(5), prompt: '[[call weather {"city":"Seoul"}]]' });
assert.equal(loop.text, "done:sunny in Seoul");

const output = Output.object({ schema: place });
assert.deepEqual((await generateText({ model, output, prompt: '[[say {"city":"Seoul"}]]' })).output, { city: "Seoul" });

const image = { type: "file", mediaType: "image/png", data: Buffer.from(pixel, "base64") };
await generateText({ model, messages: [{ role: "user", content: [{ type: "text", text: "look" }, image] }] });
assert.ok(readFileSync(lastRequest, "utf8").includes(pixel.slice(0, 11)));
