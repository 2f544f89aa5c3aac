"""What the benchmarks share: running a command, timing, and writing results."""

import csv
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def run(*arguments: object) -> tuple[float, float]:
    """Run `python ARGUMENTS`. Returns its seconds, and its peak resident memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {process.args}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def train(trainer: str, config: str, dataset: object, folder: Path, *flags: str) -> dict[str, Any]:
    """Start or finish a run, through its command. Returns its metrics, and `command_seconds`."""
    given = [f"--flagfile=configs/{config}.cfg"] if config else []
    given += f"--dataset={dataset}", f"--run_dir={folder}", *flags
    seconds, _ = run("-m", f"trainers.{trainer}", *given)
    return json.loads((folder / "metrics.json").read_text()) | {"command_seconds": seconds}


def best_in_turn(
    works: Sequence[Callable[[], object]], repeats: int = 5, pause: float = 0
) -> list[float]:
    """Each one's quickest call, after one to warm up. They take turns, and so share any noise.

    Another library's threads spin for a while after their work, which `pause` waits out.
    """

    def seconds(work: Callable[[], object]) -> float:
        time.sleep(pause)
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    _, *rounds = ([seconds(work) for work in works] for _ in range(repeats + 1))
    return [min(times) for times in zip(*rounds, strict=True)]


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    return best_in_turn([work], repeats)[0]


def pictures_a_second(function: Callable[[Any], object], batch: Any) -> float:
    """The best rate in about a second of calls, or in one call if that takes longer."""
    started = time.perf_counter()
    function(batch[:2])
    repeats = round(min(len(batch), 2) / len(batch) / (time.perf_counter() - started))
    return len(batch) / best_seconds(lambda: function(batch), max(repeats, 32 // len(batch), 1))


def processor_kind() -> str:
    """The processor's name, the instruction sets that decide its speed, and any limit on them."""
    about = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", about)
    sets = [
        each
        for each in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
        if each in about.split()
    ]
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA")
    parts = [name[1] if name else platform.machine(), *sets]
    return " ".join(parts) + (f" (held to {limit})" if limit else "")


def record(table: str, row: dict[str, Any], key: Sequence[str]) -> None:
    """Put a row in a results file, in place of any with the same key."""
    row = {name: f"{v:.4g}" if isinstance(v, float) else str(v) for name, v in row.items()}
    print(row, flush=True)
    path = RESULTS / f"{table}.csv"
    old = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    rows = {tuple(each[name] for name in key): each for each in [*old, row]}
    RESULTS.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
