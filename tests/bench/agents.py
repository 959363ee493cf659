"""The time to a turn's first text on each real CLI, against its mock model."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import Fleet, events, free_port, now, table

CLIS = Path(__file__).resolve().parents[1] / "clis"
LATER_TURNS, MUST_MS = 15, 250


def first_text_ms(fleet: Fleet, agent: str) -> float:
    began, first, raw = now(), None, b""
    for line in fleet.stream(target=f"cli/{agent}", prompt="hello", conversation="bench"):
        raw += line
        if first is None and b'"type":"delta"' in line:
            first = now() - began
    if first is None or events(raw)[-1]["type"] != "complete":
        raise RuntimeError(f"{agent} did not answer: {raw.decode()}")
    return first * 1000


@contextmanager
def on_mock(binaries: Path, agent: str) -> Iterator[Fleet]:
    """A fleet whose one profile is the real CLI, pointed at its mock model."""
    port = str(free_port())
    with Fleet(binaries, {"cli": {"profiles": {agent: {"agent": agent}}}}) as fleet:
        mock = subprocess.Popen([sys.executable, "-B", CLIS / agent / "mock.py", port], stdout=subprocess.PIPE)
        fleet.processes.append(mock)
        mock.stdout.readline()
        script = ["bash", "-c", 'eval "$("$0" "$1")" && env -0', CLIS / agent / "point-at", port]
        pointed = subprocess.check_output(script, cwd=fleet.folder, env=os.environ | {"HOME": str(fleet.folder)})
        fleet.start_edge()
        fleet.start_nodes(dict(entry.split("=", 1) for entry in pointed.decode().split("\0") if entry))
        yield fleet


def measure(binaries: Path, agent: str) -> tuple[float, float]:
    """The first turn, and the median of the later ones."""
    with on_mock(binaries, agent) as fleet:
        first, *later = (first_text_ms(fleet, agent) for _ in range(1 + LATER_TURNS))
        return first, statistics.median(later)


def compare(binaries: Path) -> bool:
    measured = {agent: measure(binaries, agent) for agent in ("claude", "codex", "gemini", "opencode", "cline")}
    rows = [
        [agent, first, later, f"within {MUST_MS}" + ("" if later <= MUST_MS else ": MISSED")]
        for agent, (first, later) in measured.items()
    ]
    table(["Agent", "First turn, ms", "Later turns, median, ms", "Must reach"], rows)
    return all(later <= MUST_MS for _, later in measured.values())
