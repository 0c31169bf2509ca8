"""Hold `torchrig optimize` against eager, `torch.compile`, `reduce-overhead` and settings made by hand.

    python benchmarks/optimize.py -o OUT [bert gpt2 ...]
    python benchmarks/optimize.py -o OUT --cpu [minilm ...]

It needs torch, transformers, timm, peft and PyG. Every time is by the program's own clock, and the recipe's is under
`torchrig apply`. On a GPU, all searches and rivals compile side by side and share the compiler's caches, and each is
timed while all others are paused. With --cpu, the models follow each other, and a model's ways are timed in turns.

OUT gets the tables, the figures and the logs as they come. It exits 1 if a target is missed or a figure is missing.
`tiny` rehearses either form.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optimize_tables
import psutil
from optimize_tables import RIVALS, Figures

from torchrig._measure.supervision import SUPERVISION
from torchrig._search.turns import Turns

GPU_MODELS = ["bert", "convnext", "llama", "gpt2", "qwen2", "vit", "resnet", "graphsage"]
UNCOMPILED = ["bert", "convnext", "graphsage"]
CPU_MODELS = ["minilm", "distilgpt2", "resnet50", "pointwise"]
SLOW_TO_COMPILE = ["qwen2", "vit", "resnet"]  # They get more compile threads, or the run would wait for them.
QUICK_TO_COMPILE = ["bert", "convnext", "graphsage"]  # Their searches get the cores last.
PROGRAM = str(Path(__file__).absolute().with_name("optimize_models.py"))
TORCHRIG = [sys.executable, "-m", "torchrig"]
SEEDS, GPU_ROUNDS, CPU_ROUNDS = 4, 5, 15
UNCOMPILED_START, QUICK_END, SEARCHES_END = 0.1, 0.88, 0.95  # Shares of the limit.
LAST_LOOK = "Timing the recipe in a new process"


@dataclass
class Bench:
    folder: Path  # For the logs and the searches' own files.
    python: str | None
    figures: dict[str, Figures] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    def say(self, text: str) -> None:
        line = f"{self.elapsed_s:4.0f} s  {text}\n"
        sys.stderr.write(line)
        with (self.folder / "progress.log").open("a", encoding="utf-8") as log:
            log.write(line)

    def search(self, model: str, way: str, label: str, options: Sequence[str], **starting: Any) -> Iterator[list[str]]:
        """Yield the command that applies the recipe: once the search has chosen, and when it has ended."""
        target = ["--python", self.python] if self.python else []
        output, result = self.folder / f"{model}-{label}", self.folder / f"{model}-{label}.json"
        command = [*TORCHRIG, "optimize", *target, "--json", "--total-steps", "1000000", "-o", str(output), *options]

        def applying() -> list[str]:
            return [*TORCHRIG, "apply", *target, str(next(output.glob("torchrig_recipe_*.py"))), PROGRAM, model, way]

        with result.open("wb") as stream, output.with_suffix(".search.log").open("w", buffering=1) as log:
            process = self._start([*command, PROGRAM, model, way], stdout=stream, stderr=subprocess.PIPE, **starting)
            assert process.stderr is not None
            for line in process.stderr:
                log.write(f"{self.elapsed_s:4.0f} s  {line.decode('ascii', 'backslashreplace')}")
                if LAST_LOOK.encode() in line:
                    yield applying()
        process.wait()
        found = json.loads(result.read_bytes() or "{}")
        self.say(f"{model}, {label}: {found.get('summary', [found.get('reason', 'the search failed')])[0]}")
        if "apply" in found:
            self.figures[model].searches[label] = found
            yield applying()

    def plain(self, model: str, way: str) -> list[str]:
        return [self.python or sys.executable, PROGRAM, model, way]

    def clock(self, model: str, commands: dict[str, list[str]], rounds: int, **starting: Any) -> None:
        """Warm these programs up, time them in turns with everything else paused, and then collect their losses."""
        figures = self.figures[model]
        with Turns(self.say) as turns:
            runs = {}
            for label, command in commands.items():
                seeds = {"eager": SEEDS, "recipe": 1, "by-hand": 1}.get(label, 0) if rounds == GPU_ROUNDS else 0
                with (log := self.folder / f"{model}-{label}.clock.log").open("wb") as stream:
                    streams: dict[str, Any] = {
                        "stdin": subprocess.PIPE,
                        "stdout": stream,
                        "stderr": stream,
                        "bufsize": 0,
                    }
                    process = self._start([*command, "--clock", "--seeds", str(seeds)], **streams, **starting)
                runs[label] = Clocked(process, log, turns)
            ready = {label: run for label, run in runs.items() if run.reaches(0, poll_s=0.5)}
            with turns.alone():
                psutil.cpu_percent()
                for number in range(1, rounds + 1):
                    for run in ready.values():
                        turns.give_turn(run.job)
                        run.time_round(number)
                busy_cores = psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
            for label, run in runs.items():
                times = run.values("round_")
                figures.ms[label] = statistics.median(times) if len(times) == rounds else None
                self.say(
                    f"{model}, {label}: {optimize_tables.shown(figures.ms[label])} ms, {busy_cores:.1f} cores busy"
                )
            for label, run in runs.items():
                run.process.communicate()
                figures.losses[label] = run.values("loss_")

    def _start(self, command: list[str], nice: int = 0, threads: int = 0, **streams: Any) -> subprocess.Popen[bytes]:
        limits = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": str(threads)} if threads else {}
        empty = tempfile.mkdtemp(dir=self.folder)  # A search watches its working folder for writes.
        process = subprocess.Popen(command, env={**os.environ, **limits}, cwd=empty, **streams)
        if nice:
            psutil.Process(process.pid).nice(nice)
        return process


class Clocked:
    """A program under --clock, which pauses whenever another has the turn."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path, turns: Turns) -> None:
        self.process, self._log = process, log
        self.job = turns.start(self._supervise)

    def values(self, prefix: str) -> list[float]:
        lines = self._log.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        reports = (json.loads(line.removeprefix("figures:")) for line in lines if line.startswith("figures:"))
        return [value for report in reports for name, value in report.items() if name.startswith(prefix)]

    def reaches(self, rounds: int, poll_s: float) -> bool:
        while rounds not in self.values("rounds"):
            if self.job.future.done():
                return False
            time.sleep(poll_s)
        return True

    def time_round(self, number: int) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        self.reaches(number, poll_s=0.01)

    def _supervise(self) -> None:
        supervision = SUPERVISION.get()
        assert supervision is not None
        with supervision.of(self.process):
            self.process.wait()


def side_by_side(bench: Bench, models: list[str], uncompiled: list[str], limit_s: float) -> list[Callable[[], None]]:
    def rivals(model: str, *ways: str) -> None:
        for way in ways:
            bench.clock(model, {way: bench.plain(model, way)}, GPU_ROUNDS, nice=3, threads=1)

    def search(model: str, way: str, label: str, start_s: float) -> None:
        time.sleep(start_s)
        is_quick = model in QUICK_TO_COMPILE
        options = ["--jobs", "3", "--budget", f"{(QUICK_END if is_quick else SEARCHES_END) * limit_s - start_s:.0f}"]
        threads = 4 if model in SLOW_TO_COMPILE or len(models) <= 3 else 1
        with concurrent.futures.ThreadPoolExecutor(1) as beside:
            clocked = None
            for command in bench.search(model, way, label, options, nice=2 * is_quick, threads=threads):
                if (recipe := Path(command[-4]).read_bytes()) != clocked:
                    clocked = recipe
                    beside.submit(bench.figures[model].ms.pop, label, None)
                    beside.submit(bench.clock, model, {label: command}, GPU_ROUNDS, threads=1)

    return [
        *(functools.partial(rivals, model, "eager", "compile") for model in models),
        *(functools.partial(rivals, model, "by-hand", "reduce-overhead") for model in models),
        *(functools.partial(search, model, "compile", "recipe", 0) for model in models),
        *(functools.partial(search, model, "eager", "uncompiled", UNCOMPILED_START * limit_s) for model in uncompiled),
    ]


def one_by_one(bench: Bench, models: list[str], budget_s: float) -> None:
    for model in models:
        for command in list(bench.search(model, "eager", "recipe", ["--budget", str(budget_s)]))[-1:]:
            bench.clock(model, {way: bench.plain(model, way) for way in RIVALS[:2]} | {"recipe": command}, CPU_ROUNDS)


def load() -> str:
    text = f"cores {psutil.cpu_percent():.0f}% busy, memory {psutil.virtual_memory().percent:.0f}% full"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.used", "--format=csv,noheader"]
        text += f", {subprocess.run(query, capture_output=True, text=True).stdout.strip()}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--cpu", action="store_true", help="the cases for a CPU")
    parser.add_argument("--limit", type=float, help="seconds for the whole run (480), or with --cpu for a search (600)")
    parser.add_argument("--uncompiled", nargs="*", help=f"to search without torch.compile too ({' '.join(UNCOMPILED)})")
    parser.add_argument("--python", type=os.path.abspath, help="the programs' interpreter")
    options = parser.parse_args()
    models, limit_s = options.models or (CPU_MODELS if options.cpu else GPU_MODELS), options.limit
    uncompiled = [name for name in (UNCOMPILED if options.uncompiled is None else options.uncompiled) if name in models]
    if paths := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="optimize-", ignore_cleanup_errors=True) as scratch:
        bench = Bench(Path(scratch), options.python, {model: Figures() for model in models})

        def write() -> tuple[str, bool]:
            with contextlib.suppress(OSError):  # A search may replace a file meanwhile.
                shutil.make_archive(str(options.output / "optimize-logs"), "gztar", scratch)
            return optimize_tables.write(options.output, bench.figures, None if options.cpu else uncompiled)

        if options.cpu:
            lanes: list[Callable[[], None]] = [functools.partial(one_by_one, bench, models, limit_s or 600)]
            limit_s = float("inf")
        else:
            lanes = side_by_side(bench, models, uncompiled, limit_s := limit_s or 480)
        threads = [threading.Thread(target=lane, daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        try:
            while (running := [thread for thread in threads if thread.is_alive()]) and bench.elapsed_s < limit_s:
                running[0].join(min(20, limit_s - bench.elapsed_s))
                if running[0].is_alive() and not options.cpu:
                    bench.say(load())
                write()
        finally:
            text, has_missed = write()
            print(text, flush=True)
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
    os._exit(has_missed)  # Or a lane that was cut off would start its next program.


if __name__ == "__main__":
    main()
