"""The time to a stateless call's first text on each real CLI: started cold, and started ahead."""

import statistics
import time
from pathlib import Path

from agents import on_mock
from rig import Fleet, now, table

ROUNDS, RATIO_MAX = 5, 0.4
# Time for each CLI to start, between two calls. The first two take any system prompt when they are warm.
PAUSE_S = {"claude": 1.5, "codex": 1.5, "gemini": 4, "opencode": 8, "cline": 4}
BOUND = ("claude", "codex")


def first_text_ms(fleet: Fleet, agent: str, system: str, prompt: str = "hello") -> float | None:
    turns = [{"role": ("user", "assistant")[n % 2], "content": prompt if n == 4 else f"turn {n}"} for n in range(5)]
    body = {"model": agent, "max_tokens": 1000, "stream": True, "system": system, "messages": turns}
    began, first = now(), None
    for line in fleet.send("POST", "/v1/messages", body, "text/event-stream"):
        if first is None and b"text_delta" in line:
            first = (now() - began) * 1000
    fleet.hang_up()
    return first


def measure(binaries: Path, agent: str) -> list[float]:
    """The medians of cold calls, of calls after a pause, and of those straight after another."""
    rounds = []
    with on_mock(binaries, agent) as fleet:
        for number in range(ROUNDS):
            # A failure leaves no process waiting, and the machine's caches warm.
            if first_text_ms(fleet, agent, "Fail.", "[[http 400]]") is not None:
                raise RuntimeError(f"{agent} answered a call that its model refused")
            times = []
            for step, pause_s in enumerate((1, PAUSE_S[agent], 0)):
                time.sleep(pause_s)
                took = first_text_ms(fleet, agent, f"Call {number}.{step if agent in BOUND else ''}")
                if took is None:
                    raise RuntimeError(f"{agent} did not answer")
                times.append(took)
            rounds.append(times)
    return [statistics.median(column) for column in zip(*rounds)]


def compare(binaries: Path) -> bool:
    rows, holds = [], True
    for agent in PAUSE_S:
        cold, warm, hurried = measure(binaries, agent)
        is_missed = agent in BOUND and warm / cold > RATIO_MAX
        must = f"at most {RATIO_MAX}×" + (": MISSED" if is_missed else "") if agent in BOUND else ""
        rows.append([agent, cold, warm, f"{warm / cold:.2f}×", must, hurried])
        holds &= not is_missed
    table(["Agent", "Cold, ms", "Later, ms", "Later ÷ cold", "Must reach", "With no pause, ms"], rows)
    return holds
