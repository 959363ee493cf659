"""How time and memory grow when the work grows tenfold."""

import fcntl
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from rig import Fleet, Json, cpu_s, events, growth_table, medians, memory_mib, timed, wait_for

Figures = dict[str, float]
MOCK = {"mock": {"enabled": True}}
ECHO = {"target": "mock/mock-echo", "prompt": "hello"}
ROUNDS, IDLE_S = 3, 12


def median_ms(action: Callable[[], object]) -> float:
    return statistics.median(timed(action)[0] for _ in range(200)) * 1000


def shell(script: str) -> dict[str, object]:
    return {"cli": {"profiles": {"sh": {"command": "sh", "args": ["-c", script, "sh"]}}}}


def peak_memory(fleet: Fleet) -> Figures:
    return {
        "edge's peak memory, MiB": memory_mib(fleet.edge, "VmHWM"),
        "node's peak memory, MiB": memory_mib(fleet.nodes[0], "VmHWM"),
    }


def nodes(binaries: Path, count: int) -> Figures:
    with Fleet(binaries, MOCK, nodes=count) as fleet:
        fleet.start_edge()
        online, _ = timed(fleet.start_nodes)
        turn = median_ms(lambda: fleet.stream(**ECHO).read())
        before = cpu_s(fleet.edge), cpu_s(fleet.nodes[-1])
        time.sleep(IDLE_S)
        return {
            "all started and online, s": online,
            "turn, ms": turn,
            "edge's memory, MiB": memory_mib(fleet.edge),
            "idle edge, % of a core": (cpu_s(fleet.edge) - before[0]) / IDLE_S * 100,
            "idle node, % of a core": (cpu_s(fleet.nodes[-1]) - before[1]) / IDLE_S * 100,
        }


def runs_at_once(binaries: Path, count: int) -> Figures:
    """Each run is a process that prints, and then waits at a gate until all have."""
    with Fleet(binaries, shell('echo in; flock -s "$1" echo out'), max_runs=count) as fleet:
        fleet.start_edge()
        fleet.start_nodes()
        gate = open(fleet.folder / "gate", "w")
        fcntl.flock(gate, fcntl.LOCK_EX)

        def start() -> list[str]:
            ids = [fleet.call("POST", "/v1/runs", {"target": "cli/sh", "prompt": gate.name})["id"] for _ in range(count)]
            for run in ids:
                wait_for(lambda: bool(fleet.call("GET", f"/v1/runs/{run}")["text"]))
            return ids

        def end(ids: list[str]) -> list[Json]:
            gate.close()
            return [fleet.call("GET", f"/v1/runs/{run}?wait=60") for run in ids]

        started, ids = timed(start)
        ended, runs = timed(end, ids)
        if any(run["text"].split() != ["in", "out"] or run["state"] != "complete" for run in runs):
            raise RuntimeError("a run did not complete")
        return {"all running, s": started, "all ended, s": ended, **peak_memory(fleet)}


def stored_runs(binaries: Path, count: int) -> Figures:
    with Fleet(binaries, MOCK, max_runs=64) as fleet:
        fleet.start_edge()
        fleet.start_nodes()
        ids = [fleet.call("POST", "/v1/runs", ECHO)["id"] for _ in range(count)]
        fleet.call("GET", f"/v1/runs/{ids[-1]}?wait=60")
        fleet.edge.terminate()
        fleet.edge.wait()
        start_up, _ = timed(fleet.start_edge)
        fleet.wait_online()
        return {
            "start-up, ms": start_up * 1000,
            "listing 50 from the middle, ms": median_ms(
                lambda: fleet.call("GET", f"/v1/runs?limit=50&before={ids[count // 2]}")
            ),
            "turn, ms": median_ms(lambda: fleet.stream(**ECHO).read()),
            "edge's memory, MiB": memory_mib(fleet.edge),
        }


def output(binaries: Path, megabytes: int) -> Figures:
    size = megabytes * 1_000_000
    with Fleet(binaries, shell('yes "a line of output, as long as most" | head -c "$1"')) as fleet:
        fleet.start_edge()
        fleet.start_nodes()
        seconds, raw = timed(lambda: fleet.stream(target="cli/sh", prompt=str(size)).read())
        streamed = sum(len(event["text"]) for event in events(raw) if event["type"] == "delta")
        if not size - 1 <= streamed <= size:
            raise RuntimeError(f"{streamed} bytes of {size} arrived")
        return {"run, s": seconds, **peak_memory(fleet)}


def compare(binaries: Path) -> bool:
    steps = [
        ("100 and 1,000 nodes", nodes, 100),
        ("100 and 1,000 runs at once", runs_at_once, 100),
        ("10,000 and 100,000 stored runs", stored_runs, 10_000),
        ("10 and 100 MB of output", output, 10),
    ]
    measured = []
    for step, measure, size in steps:
        rounds = [(measure(binaries, size), measure(binaries, size * 10)) for _ in range(ROUNDS)]
        small, large = map(medians, zip(*rounds))
        measured.append((step, small, large))
    return growth_table(measured)
