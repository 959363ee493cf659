// An edge, its nodes and a repository as real processes and files, and a Chromium to look at them.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

export const require = createRequire(join(process.env.IOP_CLIS, "package.json"));
const binary = (name) => join(process.env.IOP_BINARIES, name);
process.setMaxListeners(0);
const TOKEN = "browser-test";
const PATIENCE_MS = 60_000;

/** A profile for `agent.mjs`. */
export const scripted = (manner) => ({
  agent: "acp",
  command: process.execPath,
  args: [join(import.meta.dirname, "agent.mjs"), manner],
});

export function launchBrowser() {
  return require("playwright-core").chromium.launch({ executablePath: "/usr/bin/chromium" });
}

export async function waitFor(what, find) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await pause(30)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`gave up waiting for ${what}`);
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await promisify(server.close.bind(server))();
  return port;
}

export class Fleet {
  processes = new Map();

  /** `nodes` has each node's adapters, by its alias. `edge` has further keys of the edge's file. */
  static async start(nodes, edge = {}) {
    const fleet = new Fleet();
    const [link, api] = [await freePort(), await freePort()];
    fleet.folder = mkdtempSync(join(tmpdir(), "iop-"));
    fleet.url = `http://127.0.0.1:${api}`;
    fleet.env = { ...process.env, IOP_URL: fleet.url, IOP_TOKEN: TOKEN, RUST_LOG: "error" };
    const entries = Object.entries(nodes).map(([alias, adapters]) => ({ alias, token: alias, adapters, max_runs: 64 }));
    fleet.config = { listen: link, data_dir: "edge", api: { listen: api, token: TOKEN }, nodes: entries, ...edge };
    mkdirSync(join(fleet.folder, "bin"));
    for (const name of ["claude", "codex"]) symlinkSync(binary("fake-cli"), join(fleet.folder, "bin", name));
    fleet.env.PATH += `:${fleet.folder}/bin`;
    await fleet.startEdge();
    for (const alias of Object.keys(nodes)) {
      fleet.write(`${alias}.yaml`, JSON.stringify({ edge: link, token: alias, data_dir: alias }));
      fleet.launch(alias, "iop-node", "--config", `${alias}.yaml`);
    }
    await waitFor("the nodes", async () => (await fleet.api("/v1/nodes")).nodes.every((node) => node.online));
    return fleet;
  }

  launch(name, program, ...args) {
    const options = { cwd: this.folder, env: this.env, stdio: ["ignore", "ignore", "inherit"] };
    const child = spawn(binary(program), args, options);
    process.once("exit", () => child.kill());
    this.processes.set(name, child);
  }

  async startEdge() {
    this.write("edge.yaml", JSON.stringify(this.config));
    this.launch("edge", "iop-edge", "--config", "edge.yaml", "--no-console");
    await waitFor("the edge", () => this.api("/healthz").catch(() => false));
  }

  async stop(name) {
    const child = this.processes.get(name);
    this.processes.delete(name);
    if (child.kill()) await once(child, "exit");
  }

  async close() {
    for (const name of [...this.processes.keys()].reverse()) await this.stop(name);
    rmSync(this.folder, { recursive: true });
  }

  write(path, text) {
    mkdirSync(dirname(join(this.folder, path)), { recursive: true });
    writeFileSync(join(this.folder, path), text);
  }

  /** Makes the repository in which `iop` is typed. */
  commit(files) {
    for (const [path, text] of Object.entries(files)) this.write(`shop/${path}`, text);
    const script =
      "git init -qb main && git add . && git -c user.name=test -c user.email=test@localhost commit -qm start";
    execFileSync("sh", ["-c", script], { cwd: join(this.folder, "shop") });
  }

  async iop(...args) {
    mkdirSync(join(this.folder, "shop"), { recursive: true });
    const running = promisify(execFile)(binary("iop"), args, { cwd: join(this.folder, "shop"), env: this.env });
    running.child.stdin.end();
    return (await running).stdout.trim();
  }

  async api(path, body) {
    const headers = { authorization: `Bearer ${TOKEN}` };
    const response = await fetch(this.url + path, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return response.json();
  }

  startTask(target, prompt, ...options) {
    return this.iop("task", "--detach", "-t", target, ...options, prompt);
  }

  /** Gives its id once it has ended. */
  async doTask(...args) {
    const id = await this.startTask(...args);
    await this.api(`/v1/tasks/${id}?wait=300`);
    return id;
  }
}
