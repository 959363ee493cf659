"""Prints the tables of docs/performance.md. Exits 1 if a figure misses what it must reach."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import agents
import calls
import growth
import memory
import peers
import postgres
import search
import tasks


def dashboard(binaries: Path) -> bool:
    script = Path(__file__).parent / "../browser/bench.mjs"
    return subprocess.run(["node", script], env=os.environ | {"IOP_BINARIES": str(binaries)}, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iop", type=Path, required=True, help="the folder of iop's binaries")
    parser.add_argument("--peer", type=Path, required=True, help="sandbox-agent's binary")
    parser.add_argument("parts", nargs="*", help="peers, agents, calls, growth, search, memory, tasks, dashboard or postgres; by default all")
    args = parser.parse_args()
    parts = {
        "peers": lambda: peers.compare(args.iop, args.peer),
        "agents": lambda: agents.compare(args.iop),
        "calls": lambda: calls.compare(args.iop),
        "growth": lambda: growth.compare(args.iop),
        "search": lambda: search.compare(args.iop),
        "memory": lambda: memory.compare(args.iop),
        "tasks": lambda: tasks.compare(args.iop),
        "dashboard": lambda: dashboard(args.iop),
        "postgres": lambda: postgres.compare(args.iop),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    sys.exit(0 if all([parts[name]() for name in args.parts or parts]) else 1)


if __name__ == "__main__":
    main()
