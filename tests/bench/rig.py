"""An edge and its nodes as real processes, and the means to time and weigh them."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
STALL_S = 120
TOKEN = "bench"
# Tenfold work may cost ten times as much, and a shared machine's timings swing by half.
GROWTH_MAX = 15
now = time.perf_counter


def timed(action: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    began = now()
    result = action(*args)
    return now() - began, result


def wait_for(condition: Callable[[], bool], pause_s: float = 0.002) -> None:
    deadline = now() + STALL_S
    while not condition():
        if now() > deadline:
            raise TimeoutError(f"a condition did not hold within {STALL_S} s")
        time.sleep(pause_s)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def memory_mib(process: subprocess.Popen, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def cpu_s(process: subprocess.Popen) -> float:
    """The clock is the one that `clock_getcpuclockid` gives on Linux. It also counts threads that have ended."""
    return time.clock_gettime(~process.pid << 3 | 2)


def medians(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}


def events(raw: bytes) -> list[Json]:
    return [json.loads(line[5:]) for line in raw.split(b"\n") if line.startswith(b"data:")]


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    for row in [head, ["---"] * len(head), *rows]:
        print("| " + " | ".join(map(cell, row)) + " |")
    print(flush=True)


def growth_table(steps: Iterable[tuple[str, dict[str, float], dict[str, float]]], limit: float = GROWTH_MAX) -> bool:
    """Each step has its figures before and after the work grew tenfold. False if one grew too much."""
    rows, holds = [], True
    for step, small, large in steps:
        for index, name in enumerate(small):
            ratio = large[name] / small[name]
            holds &= ratio <= limit
            growth = f"{ratio:.1f}×" + ("" if ratio <= limit else ": MISSED")
            rows.append([step if index == 0 else "", name, small[name], large[name], growth])
    table(["Step", "Figure", "Smaller", "Larger", "Growth"], rows)
    return holds


class Fleet:
    """Every setting that is not given here has its default."""

    def __init__(self, binaries: Path, adapters: Json, nodes: int = 1, max_runs: int = 8, store: str | None = None) -> None:
        self.binaries, self.scratch = binaries, tempfile.TemporaryDirectory()
        self.folder, self.link_port, self.api_port = Path(self.scratch.name), free_port(), free_port()
        self.processes: list[subprocess.Popen] = []
        self.count = nodes
        entry = {"max_runs": max_runs, "adapters": adapters}
        config = {
            "listen": f"127.0.0.1:{self.link_port}",
            "data_dir": "edge",
            "api": {"listen": f"127.0.0.1:{self.api_port}", "token": TOKEN},
            "nodes": [{"alias": f"n{n}", "token": f"token-{n}", **entry} for n in range(nodes)],
        }
        (self.folder / "edge.yaml").write_text(json.dumps(config | ({"store": store} if store else {})))

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            process.terminate()
        for process in self.processes:
            process.wait()
        self.scratch.cleanup()

    def launch(self, program: str, config: str, *args: str, env: dict[str, str] | None = None) -> subprocess.Popen:
        command = [self.binaries / program, "--config", self.folder / config, *args]
        env = (env or dict(os.environ)) | {"RUST_LOG": "error"}
        self.processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env))
        return self.processes[-1]

    def start_edge(self) -> None:
        self.edge = self.launch("iop-edge", "edge.yaml", "--no-console")

        def answers() -> bool:
            self.http = http.client.HTTPConnection("127.0.0.1", self.api_port, timeout=STALL_S)
            try:
                with self.send("GET", "/v1/runs?limit=0", None, "application/json") as response:
                    return bool(response.read()) and response.status == 200
            except ConnectionError:
                return False

        wait_for(answers, 0.0005)

    def start_nodes(self, env: dict[str, str] | None = None, other_ports: Sequence[int] = ()) -> None:
        self.nodes, edges = [], [f"127.0.0.1:{port}" for port in (self.link_port, *other_ports)]
        for n in range(self.count):
            config = {"edge": edges if other_ports else edges[0], "token": f"token-{n}", "data_dir": f"n{n}"}
            (self.folder / f"n{n}.yaml").write_text(json.dumps(config))
            self.nodes.append(self.launch("iop-node", f"n{n}.yaml", env=env))
        self.wait_online()

    def hang_up(self) -> None:
        """Drops the rest of a reply. The next request connects again."""
        self.http.close()

    def wait_online(self) -> None:
        wait_for(lambda: all(node["online"] for node in self.call("GET", "/v1/nodes")["nodes"]))

    def send(self, method: str, path: str, body: Json | None, accept: str) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json", "Accept": accept}
        payload = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        self.http.request(method, path, payload, headers)
        return self.http.getresponse()

    def request(self, method: str, path: str, body: Json | None, accept: str) -> http.client.HTTPResponse:
        response = self.send(method, path, body, accept)
        if response.status >= 300:
            raise RuntimeError(f"HTTP {response.status}: {response.read().decode()}")
        return response

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        return json.loads(self.request(method, path, body, "application/json").read())

    def stream(self, **run: object) -> http.client.HTTPResponse:
        return self.request("POST", "/v1/runs", run, "text/event-stream")
