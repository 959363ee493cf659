"""How soon a task's agent starts, beside `git worktree add`, and what tasks cost as the work grows."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import TOKEN, Fleet, growth_table, medians, memory_mib, table, timed

Figures = dict[str, float]
ROUNDS, LATER_TASKS = 3, 5
# The agent says when it started, and changes one file.
AGENT = {"cli": {"profiles": {"sh": {"command": "sh", "args": ["-c", 'date +%s.%N; echo "$1" >>note', "sh"]}}}}


class Project:
    """A repository, with an edge and a node that have never seen it."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.root = fleet, fleet.folder / "project"
        self.env = dict(os.environ) | {
            "IOP_URL": f"http://127.0.0.1:{fleet.api_port}",
            "IOP_TOKEN": TOKEN,
            "XDG_DATA_HOME": str(fleet.folder / "client"),
        }
        self.root.mkdir()
        self.git("init")

    def run(self, *command: str | Path) -> str:
        return subprocess.run(command, cwd=self.root, env=self.env, check=True, capture_output=True, text=True).stdout

    def git(self, *args: str) -> None:
        self.run("git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0", *args)

    def commit_all(self) -> None:
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "files")
        # As in a clone, and with nothing left for the disk to write during a measurement.
        self.git("repack", "-adq")
        os.sync()

    def add_small_files(self, count: int) -> None:
        for number in range(count):
            file = self.root / f"folder-{number // 100}" / f"file-{number}.txt"
            file.parent.mkdir(exist_ok=True)
            file.write_text("".join(f"line {line} of file {number}\n" for line in range(50)))
        self.commit_all()

    def task(self, prompt: str) -> float:
        """Seconds from `iop task` to the agent's start. The owner has a new, uncommitted edit each time."""
        (self.root / "draft").write_text(prompt)
        began = time.time()
        number = self.run(self.fleet.binaries / "iop", "task", "--detach", "-t", "sh", prompt).strip()
        task = self.fleet.call("GET", f"/v1/tasks/{number}?wait=100")
        if task["state"] != "ready":
            raise RuntimeError(f"a task is {task['state']}: {task['error']}")
        return float(task["text"]) - began

    def disk_mib(self, folder: str) -> float:
        return int(self.run("du", "-sk", self.fleet.folder / folder).split()[0]) / 1024

    def disks(self) -> Figures:
        return {"edge's disk, MiB": self.disk_mib("edge"), "node's disk, MiB": self.disk_mib("n0")}


@contextmanager
def new_project(binaries: Path) -> Iterator[Project]:
    with Fleet(binaries, AGENT) as fleet:
        fleet.start_edge()
        fleet.start_nodes()
        yield Project(fleet)


def starts(binaries: Path, files: int) -> Figures:
    with new_project(binaries) as project:
        project.add_small_files(files)
        worktree, _ = timed(project.git, "worktree", "add", "--detach", "../worktree")
        os.sync()
        first = project.task("first")
        later = statistics.median(project.task(f"later {number}") for number in range(LATER_TASKS))
        return {"`git worktree add`, s": worktree, "first task, s": first, "later task, s": later, **project.disks()}


def many_tasks(binaries: Path, count: int) -> Figures:
    with new_project(binaries) as project:
        project.add_small_files(1000)
        seconds, _ = timed(lambda: [project.task(f"task {number}") for number in range(count)])
        return {"all ready, s": seconds, **project.disks()}


def memory_over_idle(binaries: Path) -> list[float]:
    with new_project(binaries) as project:
        for number in range(50):
            (project.root / f"noise-{number}").write_bytes(os.urandom(10_000_000))
        project.commit_all()
        processes = [project.fleet.edge, project.fleet.nodes[0]]
        idle = [memory_mib(process) for process in processes]
        project.task("first")
        return [memory_mib(process, "VmHWM") - before for process, before in zip(processes, idle)]


def compare(binaries: Path) -> bool:
    small = medians([starts(binaries, 10_000) for _ in range(ROUNDS)])
    worktree = small["`git worktree add`, s"]
    edge, node = memory_over_idle(binaries)
    limits = [
        ("a later task's start ÷ `git worktree add`", small["later task, s"] / worktree, 1),
        ("the first task's start ÷ `git worktree add`", small["first task, s"] / worktree, 6),
        ("edge's peak memory over idle, with 500 MB, MiB", edge, 100),
        ("node's peak memory over idle, with 500 MB, MiB", node, 100),
    ]
    rows: list[list[object]] = [
        [name, value, f"at most {limit}" + ("" if value <= limit else ": MISSED")] for name, value, limit in limits
    ]
    table(["Figure", "Measured", "Must reach"], rows)

    steps = [
        ("10,000 and 100,000 files", small, starts(binaries, 100_000)),
        ("10 and 100 tasks", many_tasks(binaries, 10), many_tasks(binaries, 100)),
    ]
    return growth_table(steps) and all(value <= limit for _, value, limit in limits)
