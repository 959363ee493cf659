"""How the time to filter and search grows from 10,000 stored runs to 100,000."""

import random
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import urlencode

from growth import MOCK, Figures, median_ms
from rig import Fleet, Json, growth_table

SIZES, GROWTH_MAX, PAGE = (10_000, 100_000), 3, 50
# A few words are in most prompts, and most words in few, as in real text.
WORDS = [f"word{rank}x" for rank in range(5_000)]
WEIGHTS = [1 / (rank + 1) for rank in range(len(WORDS))]


def fill(fleet: Fleet, dice: random.Random, count: int) -> None:
    for number in range(count):
        prompt = " ".join(dice.choices(WORDS, WEIGHTS, k=12))
        run = fleet.call("POST", "/v1/runs", {"target": "mock/mock-echo", "prompt": prompt})
        if number % 1000 == 999:
            fleet.call("GET", f"/v1/runs/{run['id']}?wait=60")


def measure(fleet: Fleet, oldest: Json, early: str) -> Figures:
    def find(expected: int, **query: str) -> float:
        path = f"/v1/runs?brief=true&limit={PAGE}&{urlencode(query)}"
        if (found := len(fleet.call("GET", path)["runs"])) != expected:
            raise RuntimeError(f"{query} found {found} runs, and not {expected}")
        return median_ms(lambda: fleet.call("GET", path))

    return {
        "a word in most runs, ms": find(PAGE, words=WORDS[0]),
        "a word in the oldest alone, ms": find(1, words="needle"),
        "both words, ms": find(1, words=f"{WORDS[0]} needle"),
        "a word's start, ms": find(1, words="need*"),
        "a state of the oldest alone, ms": find(1, state="failed"),
        "state, node and target of all, ms": find(PAGE, state="complete", node=oldest["node"], target="mock-echo"),
        "a folder of the oldest alone, ms": find(1, folder="app"),
        "a word, until the 1,000th run, ms": find(PAGE, words=WORDS[1], until=early),
        "a short id, ms": median_ms(lambda: fleet.call("GET", f"/v1/runs/{oldest['short_id']}")),
    }


def compare(binaries: Path) -> bool:
    dice, figures = random.Random(1), []
    with Fleet(binaries, MOCK, max_runs=64) as fleet:
        fleet.start_edge()
        fleet.start_nodes()
        # It fails, since there is no such folder.
        odd_one = {"target": "mock/mock-echo", "prompt": f"{WORDS[0]} needle", "cwd": "app"}
        first = fleet.call("POST", "/v1/runs", odd_one)
        oldest = fleet.call("GET", f"/v1/runs/{first['id']}?wait=60")
        fill(fleet, dice, stored := 1000)
        early = datetime.now(timezone.utc).isoformat()
        for size in SIZES:
            fill(fleet, dice, size - stored)
            stored = size
            figures.append(measure(fleet, oldest, early))
    return growth_table([("10,000 and 100,000 stored runs", figures[0], figures[1])], GROWTH_MAX)
