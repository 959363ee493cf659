"""The edge on a local PostgreSQL beside SQLite, and how long a takeover takes."""

import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

from growth import MOCK
from peers import BURST, BURSTS, Iop, measure, summary
from rig import TOKEN, Fleet, free_port, now, table

SERVER = Path(__file__).resolve().parent.parent / "postgres/server"
ROUNDS = 5


@contextmanager
def server() -> Iterator[Callable[[], str]]:
    """Gives a function that makes a new database, and returns its URL."""
    port, numbers = free_port(), itertools.count()
    # The server runs as another user, who cannot enter the scratch home.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:

        def new_database() -> str:
            name = f"bench{next(numbers)}"
            subprocess.run([SERVER, "sql", folder, "postgres", f"CREATE DATABASE {name}"], check=True)
            return f"postgres://iop:open-sesame@127.0.0.1:{port}/{name}"

        subprocess.run([SERVER, "start", folder, str(port)], check=True)
        try:
            yield new_database
        finally:
            subprocess.run([SERVER, "stop", folder], check=True)


def takeover_s(binaries: Path, store: str, signal: Signals) -> float:
    """From the signal to the leader, until an `iop run` that is started at that moment has its answer."""
    with Fleet(binaries, MOCK, store=store) as fleet:
        link_port, api_port = free_port(), free_port()
        config = json.loads((fleet.folder / "edge.yaml").read_text())
        config |= {"listen": link_port, "api": {"listen": api_port, "token": TOKEN}}
        (fleet.folder / "standby.yaml").write_text(json.dumps(config))
        fleet.start_edge()
        fleet.launch("iop-edge", "standby.yaml", "--no-console")
        fleet.start_nodes(other_ports=[link_port])
        time.sleep(1)
        urls = ",".join(f"http://127.0.0.1:{port}" for port in (fleet.api_port, api_port))
        env = os.environ | {"IOP_URL": urls, "IOP_TOKEN": TOKEN}
        began = now()
        fleet.edge.send_signal(signal)
        fleet.edge.wait()
        run = subprocess.run([binaries / "iop", "run", "-t", "mock-echo", "hi"], env=env, capture_output=True, check=True)
        if run.stdout != b"hi\n":
            raise RuntimeError(f"the run gave {run.stdout!r}")
        return float(now() - began)


def compare(binaries: Path) -> bool:
    with server() as new_database:
        rounds = [(measure(Iop(binaries)), measure(Iop(binaries, new_database()))) for _ in range(ROUNDS)]
        killed, stopped = ([takeover_s(binaries, new_database(), it) for _ in range(ROUNDS)] for it in (SIGKILL, SIGTERM))
    sqlite, postgres = map(summary, zip(*rounds))
    turn, rate = (postgres[name] / sqlite[name] for name in ("turn", "rate"))
    lost = f"deltas lost, of {ROUNDS * BURSTS * BURST:,}"
    figures = [
        ("turn, median, ms", sqlite["turn"], postgres["turn"], f"{turn:.2f}×", "at most 3×", turn <= 3),
        ("deltas delivered a second", sqlite["rate"], postgres["rate"], f"{rate:.2f}×", "at least 0.33×", rate >= 1 / 3),
        (lost, sqlite["lost"], postgres["lost"], "", "none", postgres["lost"] == 0),
        ("SIGKILL of the leader to a served run, median, s", "", statistics.median(killed), "", "", True),
        ("the same, at worst, s", "", max(killed), "", "within 15", max(killed) <= 15),
        ("SIGTERM of the leader to a served run, median, s", "", statistics.median(stopped), "", "", True),
    ]
    rows = ([*cells, must + ("" if holds else ": MISSED")] for *cells, must, holds in figures)
    table(["Figure", "SQLite", "PostgreSQL", "Ratio", "Must reach"], rows)
    return all(holds for *_, holds in figures)
