"""The edge's peak memory under big answers, big JSON and readers that do not read."""

import json
import os
import select
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rig import STALL_S, TOKEN, Fleet, Json, memory_mib, now, table, timed

MIB = 1024 * 1024
PRINT = 'yes "a line of output, as long as most" | head -c "$1"'
ADAPTERS = {
    "mock": {"enabled": True},
    "cli": {
        "profiles": {
            "print": {"command": "sh", "args": ["-c", PRINT, "sh"]},
            "print-and-wait": {"command": "sh", "args": ["-c", f"{PRINT}; sleep 1000", "sh"]},
        }
    },
}
ECHO = {"target": "mock/mock-echo", "prompt": "hello"}
# How long other runs are timed after every stalled reader has had its first bytes.
WATCH_S = 3
# A child's peak starts at its parent's, so a small process has to stand between.
PRINT_CHILDS_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Figure(NamedTuple):
    case: str
    name: str
    value: float
    limit: int


def edge_peak(case: str, fleet: Fleet, limit: int) -> Figure:
    return Figure(case, "edge's peak memory, MiB", memory_mib(fleet.edge, "VmHWM"), limit)


def restart_edge(fleet: Fleet) -> None:
    """A new process has a new peak, which leaves out what it cost to set a case up."""
    fleet.edge.terminate()
    fleet.edge.wait()
    fleet.start_edge()
    fleet.wait_online()


def submit_and_read(fleet: Fleet, profile: str, size: int) -> str:
    """The id of a new run, once the edge has stored `size` bytes of its text, or all but a last newline."""
    run = fleet.call("POST", "/v1/runs", {"target": f"cli/{profile}", "prompt": str(size)})["id"]
    missing = size - 1
    for line in fleet.request("GET", f"/v1/runs/{run}/events", None, "text/event-stream"):
        if line.startswith(b"data:") and (event := json.loads(line[5:]))["type"] == "delta":
            missing -= len(event["text"])
        if missing <= 0:
            fleet.hang_up()
            return str(run)
    raise RuntimeError(f"{missing} bytes of {size} did not arrive")


def completed_run(fleet: Fleet, size: int) -> str:
    run = submit_and_read(fleet, "print", size)
    if fleet.call("GET", f"/v1/runs/{run}?wait=60")["state"] != "complete":
        raise RuntimeError("a run did not complete")
    return run


def stalled_reader(fleet: Fleet, path: str) -> socket.socket:
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", fleet.api_port))
    reader.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
    return reader


def slowest_turn_ms(fleet: Fleet, readers: list[socket.socket]) -> float:
    """Times other runs from the readers' requests until well after their replies have begun."""
    turns: list[float] = []

    def take_turn() -> None:
        seconds, reply = timed(lambda: fleet.stream(**ECHO).read())
        if b'"type":"complete"' not in reply:
            raise RuntimeError(f"a run did not complete: {reply.decode()}")
        turns.append(seconds)

    deadline = now() + STALL_S
    take_turn()
    while len(select.select(readers, [], [], 0)[0]) < len(readers):
        if now() > deadline:
            raise TimeoutError(f"a reader got no reply within {STALL_S} s")
        take_turn()
    # A refusal would cost no memory, and prove nothing.
    if any(reader.recv(12, socket.MSG_PEEK) != b"HTTP/1.1 200" for reader in readers):
        raise RuntimeError("a reader was refused")
    deadline = now() + WATCH_S
    while now() < deadline:
        take_turn()
    return max(turns) * 1000


def stalled_readers(fleet: Fleet) -> Iterator[Figure]:
    fleet.start_nodes()
    run = completed_run(fleet, 30 * MIB)
    for what, path in [("a 30 MiB answer", f"/v1/runs/{run}"), ("its events", f"/v1/runs/{run}/events")]:
        restart_edge(fleet)
        with ExitStack() as stack:
            slowest = slowest_turn_ms(fleet, [stack.enter_context(stalled_reader(fleet, path)) for _ in range(20)])
            case = f"20 stalled readers of {what}"
            yield edge_peak(case, fleet, 200)
            yield Figure(case, "slowest other run, ms", slowest, 1000)


def small_values(size: int) -> Json:
    """JSON of about `size` bytes, in the shape that costs most as a parsed tree."""
    return {"values": [0] * (size // 2 - 100)}


def queued_metadata(fleet: Fleet) -> Iterator[Figure]:
    request = {**ECHO, "metadata": small_values(64_000)}
    if any(fleet.call("POST", "/v1/runs", request)["state"] != "queued" for _ in range(200)):
        raise RuntimeError("a run was not queued")
    yield edge_peak("200 queued runs with 64 KB of metadata", fleet, 100)


def listed_answers(fleet: Fleet) -> Iterator[Figure]:
    fleet.start_nodes()
    for _ in range(8):
        completed_run(fleet, 10 * MIB)
    restart_edge(fleet)
    env = os.environ | {"IOP_URL": f"http://127.0.0.1:{fleet.api_port}", "IOP_TOKEN": TOKEN}
    command = [sys.executable, "-S", "-c", PRINT_CHILDS_PEAK_KIB, str(fleet.binaries / "iop"), "runs"]
    client_kib = int(subprocess.check_output(command, env=env))
    case = "`iop runs` over eight answers of 10 MiB"
    yield edge_peak(case, fleet, 100)
    yield Figure(case, "`iop`'s peak memory, MiB", client_kib / 1024, 100)


def refused_body(fleet: Fleet) -> Iterator[Figure]:
    bodies = {
        "/v1/runs": {**ECHO, "metadata": small_values(16 * MIB)},
        "/v1/chat/completions": {"model": ECHO["target"], "messages": small_values(16 * MIB)["values"]},
    }
    for path, body in bodies.items():
        status = fleet.send("POST", path, body, "application/json").status
        fleet.hang_up()
        # The body is just under the limit, so it is refused only after it has been read.
        if status not in (400, 413):
            raise RuntimeError(f"{path} answered {status}")
    yield edge_peak("a refused body of 16 MiB", fleet, 100)


def restart_with_open_runs(fleet: Fleet) -> Iterator[Figure]:
    fleet.start_nodes()
    for _ in range(8):
        submit_and_read(fleet, "print-and-wait", 32 * MIB)
    restart_edge(fleet)
    if fleet.call("GET", "/v1/nodes")["nodes"][0]["running"] != 8:
        raise RuntimeError("a run did not outlive the restart")
    yield edge_peak("a restart with eight open runs of 32 MiB", fleet, 100)


def compare(binaries: Path) -> bool:
    figures: list[Figure] = []
    for measure in (stalled_readers, queued_metadata, listed_answers, refused_body, restart_with_open_runs):
        with Fleet(binaries, ADAPTERS) as fleet:
            fleet.start_edge()
            figures.extend(measure(fleet))
    rows = [
        [case, name, value, f"under {limit:,}" + ("" if value < limit else ": MISSED")]
        for case, name, value, limit in figures
    ]
    table(["Case", "Figure", "Measured", "Must reach"], rows)
    return all(figure.value < figure.limit for figure in figures)
