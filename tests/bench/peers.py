"""What iop and sandbox-agent add on top of agent.py, beside a bare pipe."""

import http.client
import json
import os
import select
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rig import STALL_S, Fleet, Json, events, free_port, medians, memory_mib, now, table, timed, wait_for

AGENT = [sys.executable, str(Path(__file__).resolve().with_name("agent.py"))]
ROUNDS, PINGS, BURST, BURSTS, GIVE_UP_S = 9, 300, 20_000, 5, 5
COMMIT_BYTES = 16 << 10


def read_until(source: Any, marker: bytes, timeout: float = STALL_S) -> bytes:
    """Reads through the line that holds `marker`, without parsing; stops early at end of file."""
    data, found, deadline = bytearray(), -1, now() + timeout
    while found < 0 or data.find(b"\n", found) < 0:
        if not select.select([source], [], [], max(0, deadline - now()))[0]:
            raise TimeoutError(f"no {marker!r} within {timeout} s")
        block = os.read(source.fileno(), 1 << 16)
        if not block:
            break
        data += block
        if found < 0:
            found = data.find(marker, max(0, len(data) - len(block) - len(marker)))
    return bytes(data)


class Acp:
    """What the runtimes that carry ACP share. They supply `send` and `reply`."""

    last_id = 0
    process: subprocess.Popen

    def __init__(self, binary: Path | None = None) -> None:
        self.binary, self.scratch = binary, tempfile.TemporaryDirectory()

    def request(self, method: str, **params: object) -> None:
        self.last_id += 1
        self.send(json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))

    def open(self) -> None:
        self.request("initialize", protocolVersion=1, clientCapabilities={})
        self.reply()
        self.request("session/new", cwd=self.scratch.name, mcpServers=[])
        self.session = self.reply()["result"]["sessionId"]

    def prompt(self, text: str) -> None:
        self.request("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}])

    def deltas(self, raw: bytes) -> list[str]:
        lines = (line.removeprefix(b"data:") for line in raw.splitlines() if b"agent_message_chunk" in line)
        return [json.loads(line)["params"]["update"]["content"]["text"] for line in lines]

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # the group that `start` made
        self.process.wait()
        self.scratch.cleanup()


class Pipe(Acp):
    """The agent with nothing in between: the floor."""

    def start(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(AGENT, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True)

    def send(self, message: str) -> None:
        self.process.stdin.write(message.encode() + b"\n")

    def reply(self) -> Json:
        return json.loads(read_until(self.process.stdout, b'"id"'))

    def turn(self, text: str) -> bytes:
        self.prompt(text)
        return read_until(self.process.stdout, b"stopReason")

    def die(self) -> float:
        return timed(self.turn, "die")[0]


class SandboxAgent(Acp):
    """Its ACP bridge: requests by POST, updates on one stream of server-sent events."""

    ROUTE = "/v1/acp/bench"

    def start(self) -> None:
        # The server runs whatever stands at this path as its `mock` agent.
        home = self.scratch.name
        launcher = Path(home, "sandbox-agent/bin/agent_processes/mock-acp")
        launcher.parent.mkdir(parents=True)
        launcher.write_text(f"#!/bin/sh\nexec {shlex.join(AGENT)}\n")
        launcher.chmod(0o755)
        self.address = ("127.0.0.1", free_port())
        env = {"HOME": home, "XDG_DATA_HOME": home, "SANDBOX_AGENT_REQUIRE_PREINSTALL": "1"}
        command = [self.binary, "server", "--no-token", "--no-telemetry", "-H", "127.0.0.1", "-p", str(self.address[1])]
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet, start_new_session=True)
        wait_for(self.answers)

    def answers(self) -> bool:
        self.http = http.client.HTTPConnection(*self.address, timeout=STALL_S)
        try:
            self.http.request("GET", "/v1/health")
            return bool(self.reply())
        except ConnectionError:
            return False

    def send(self, message: str) -> None:
        self.http.request("POST", f"{self.ROUTE}?agent=mock", message.encode(), {"Content-Type": "application/json"})

    def reply(self) -> Json:
        response = self.http.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"HTTP {response.status}: {body.decode()}")
        return json.loads(body)

    def open(self) -> None:
        super().open()
        # HTTP/1.0 has no chunk framing, so the stream is read as cheaply as a pipe.
        self.events = socket.create_connection(self.address)
        self.events.sendall(f"GET {self.ROUTE} HTTP/1.0\r\nAccept: text/event-stream\r\n\r\n".encode())
        read_until(self.events, self.session.encode())  # the replay of session/new

    def turn(self, text: str) -> bytes:
        self.prompt(text)
        raw = read_until(self.events, b"stopReason")
        self.reply()
        return raw

    def die(self) -> float:
        try:
            return timed(lambda: (self.prompt("die"), read_until(self.http.sock, b"HTTP/", GIVE_UP_S)))[0]
        except TimeoutError:
            return float("inf")


class Iop:
    """Client, edge, node and agent, with every run stored. Its process is the node."""

    def __init__(self, binaries: Path, store: str | None = None) -> None:
        profile = {"agent": "acp", "command": AGENT[0], "args": AGENT[1:]}
        self.fleet = Fleet(binaries, {"cli": {"profiles": {"bench": profile}}}, store=store)

    def start(self) -> None:
        self.fleet.start_edge()
        self.fleet.start_nodes()
        self.process = self.fleet.nodes[0]

    def open(self) -> None:
        self.turn("ping")

    def turn(self, text: str) -> bytes:
        return self.fleet.stream(target="cli/bench", prompt=text, conversation="bench").read()

    def deltas(self, raw: bytes) -> list[str]:
        # iop merges neighbouring deltas; each of the agent's is one line.
        return "".join(event["text"] for event in events(raw) if event["type"] == "delta").splitlines(True)

    def die(self) -> float:
        seconds, raw = timed(self.turn, "die")
        return seconds if events(raw)[-1].get("kind") == "crashed" else float("inf")

    def close(self) -> None:
        self.fleet.__exit__()


def measure(runtime: Pipe | SandboxAgent | Iop) -> dict[str, float]:
    try:
        runtime.start()
        time.sleep(1)
        idle = memory_mib(runtime.process)
        runtime.open()
        turns = [timed(runtime.turn, "ping") for _ in range(PINGS)]
        if any(runtime.deltas(raw) != ["pong"] for _, raw in turns):
            raise RuntimeError("a ping was not answered by exactly one pong")
        times = sorted(seconds * 1000 for seconds, _ in turns)
        bursts = [timed(runtime.turn, f"burst {BURST}") for _ in range(BURSTS)]
        sent = {f"{n}\n" for n in range(BURST)}
        arrived = [len(sent.intersection(runtime.deltas(raw))) for _, raw in bursts]
        return {
            "turn": statistics.median(times),
            "p99": times[PINGS * 99 // 100 - 1],
            "rate": statistics.median(count / seconds for count, (seconds, _) in zip(arrived, bursts)),
            "lost": BURST * BURSTS - sum(arrived),
            "idle": idle,
            "dead": runtime.die() * 1000,
        }
    finally:
        runtime.close()


def sync_ms() -> float:
    """What the disk takes for one of the three commits that a turn through iop waits for."""
    with tempfile.TemporaryFile(buffering=0) as log:
        log.write(bytes(PINGS * COMMIT_BYTES))
        os.fsync(log.fileno())
        log.seek(0)

        def commit() -> None:
            log.write(b"x" * COMMIT_BYTES)
            os.fdatasync(log.fileno())

        return statistics.median(timed(commit)[0] for _ in range(PINGS)) * 1000


def summary(rounds: tuple[dict[str, float], ...]) -> dict[str, float]:
    return medians(rounds) | {"lost": sum(one["lost"] for one in rounds)}


def compare(binaries: Path, peer_binary: Path) -> bool:
    # In turns, so that a busy moment on the machine falls on all three alike.
    rounds = [(measure(Pipe()), measure(SandboxAgent(peer_binary)), measure(Iop(binaries))) for _ in range(ROUNDS)]
    pipe, peer, iop = map(summary, zip(*rounds))
    ratio = {name: iop[name] / peer[name] for name in ("turn", "p99", "rate", "idle")}
    figures = [
        ("turn", "turn, median, ms", "at most 4×", ratio["turn"] <= 4),
        ("p99", "turn, p99, ms", "", True),
        ("rate", "deltas delivered a second", "at least 5×", ratio["rate"] >= 5),
        ("lost", f"deltas lost, of {ROUNDS * BURSTS * BURST:,}", "none", iop["lost"] == 0),
        ("idle", "idle memory, MiB", "at most 1×", ratio["idle"] <= 1),
        ("dead", "a dead agent ends its run, ms", "within 100", iop["dead"] <= 100),
    ]

    def row(name: str, label: str, must: str, holds: bool) -> list[object]:
        values = [f"over {GIVE_UP_S * 1000:,}" if one[name] == float("inf") else one[name] for one in (pipe, peer, iop)]
        return [label, *values, f"{ratio[name]:.2f}×" if name in ratio else "", must + ("" if holds else ": MISSED")]

    table(["Figure", "Pipe", "sandbox-agent", "iop", "iop ÷ peer", "Must reach"], (row(*one) for one in figures))
    print(f"The disk writes and syncs 16 KiB in {sync_ms():.2f} ms.\n", flush=True)
    return all(holds for *_, holds in figures)
