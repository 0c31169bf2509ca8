"""Hold `torchrig optimize` against eager, `torch.compile`, `reduce-overhead` and settings made by hand.

    python benchmarks/optimize.py -o OUT [bert gpt2 ...]
    python benchmarks/optimize.py -o OUT --cpu [minilm ...]

It needs torch, transformers, timm, peft and PyG. Every time is by the program's own clock, and the recipe's is under
`torchrig apply`. A model's ways are timed in turns, while all else is paused. On a GPU, the rivals first compile side
by side, and then the searches run side by side, with the same caches. With --cpu, the models follow each other.

OUT gets the tables, the figures and the logs as they come. It exits 1 if a target is missed or a figure is missing.
`tiny` rehearses either form.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optimize_tables
import psutil
from optimize_tables import RIVALS, Figures

from torchrig._measure.supervision import SUPERVISION
from torchrig._search.turns import Turns

GPU_MODELS = ["resnet", "qwen2", "vit", "gpt2", "llama", "graphsage", "convnext", "bert"]  # Slowest to compile first.
UNCOMPILED = ["bert", "convnext", "graphsage"]
CPU_MODELS = ["minilm", "distilgpt2", "resnet50", "pointwise"]
PROGRAM = str(Path(__file__).absolute().with_name("optimize_models.py"))
TORCHRIG = [sys.executable, "-m", "torchrig"]
SEEDS, ROUNDS = 8, 15
MODELS_AT_ONCE = 4  # While they are timed, each has five or six programs in the GPU's memory.


@dataclass
class Bench:
    folder: Path  # For the logs and the searches' own files.
    python: str | None
    budget_s: float
    is_shared: bool  # Whether programs run side by side, and so get few threads.
    figures: dict[str, Figures] = field(default_factory=dict)
    applying: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # By model and label.
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    def say(self, text: str) -> None:
        line = f"{self.elapsed_s:4.0f} s  {text}\n"
        sys.stderr.write(line)
        with (self.folder / "progress.log").open("a", encoding="utf-8") as log:
            log.write(line)

    def search(self, model: str, way: str, label: str) -> None:
        target = ["--python", self.python] if self.python else []
        output, result = self.folder / f"{model}-{label}", self.folder / f"{model}-{label}.json"
        options = ["--json", "--total-steps", "1000000", "--budget", str(self.budget_s), "-o", str(output)]
        options += ["--jobs", "3"] if self.is_shared else []
        with result.open("wb") as stream, output.with_suffix(".search.log").open("w", buffering=1) as log:
            command = [*TORCHRIG, "optimize", *target, *options, PROGRAM, model, way]
            process = self._start(command, stdout=stream, stderr=subprocess.PIPE)
            for line in process.stderr or ():
                log.write(f"{self.elapsed_s:4.0f} s  {line.decode('ascii', 'backslashreplace')}")
        process.wait()
        found = json.loads(result.read_bytes() or "{}")
        self.say(f"{model}, {label}: {found.get('summary', [found.get('reason', 'the search failed')])[0]}")
        if "apply" in found:
            self.figures[model].searches[label] = found
            self.applying[model, label] = [*TORCHRIG, "apply", *target, found["apply"], PROGRAM, model, way]

    def prepare(self, model: str, way: str) -> None:
        """Run a rival once, for the compiler's caches and its losses."""
        seeds = SEEDS if way in ("eager", "by-hand") else 0
        with Turns(self.say) as turns:
            run = self._clocked(self._plain(model, way), seeds, self.folder / f"{model}-{way}.first.log", turns)
            self.figures[model].losses[way] = run.finish()
        self.say(f"{model}, {way}: {'failed' if run.process.returncode else 'prepared'}")

    def clock(self, model: str, rivals: Sequence[str], seeds: int = 0) -> None:
        """Warm the rivals and the recipes up, time them in turns, and then collect the recipe's losses."""
        figures, commands = self.figures[model], {way: self._plain(model, way) for way in rivals}
        commands |= {label: command for (own, label), command in self.applying.items() if own == model}
        with Turns(self.say) as turns:
            runs = {}
            for label, command in commands.items():
                log = self.folder / f"{model}-{label}.clock.log"
                runs[label] = self._clocked(command, seeds if label == "recipe" else 0, log, turns)
            ready = [run for run in runs.values() if run.reaches(0, poll_s=0.5)]
            with turns.alone():
                for number in range(1, ROUNDS + 1):
                    for run in ready:
                        turns.give_turn(run.job)
                        run.time_round(number)
            for label, run in runs.items():
                times = run.values("round_")
                figures.ms[label] = statistics.median(times) if len(times) == ROUNDS else None
                self.say(f"{model}, {label}: {optimize_tables.shown(figures.ms[label])} ms")
            losses = {label: run.finish() for label, run in runs.items()}
        figures.losses["recipe"] = losses.get("recipe", [])

    def _plain(self, model: str, way: str) -> list[str]:
        return [self.python or sys.executable, PROGRAM, model, way]

    def _clocked(self, command: list[str], seeds: int, log: Path, turns: Turns) -> Clocked:
        with log.open("wb") as stream:
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": stream, "stderr": stream, "bufsize": 0}
            return Clocked(self._start([*command, "--clock", "--seeds", str(seeds)], **streams), log, turns)

    def _start(self, command: list[str], **streams: Any) -> subprocess.Popen[bytes]:
        limits = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "3"} if self.is_shared else {}
        empty = tempfile.mkdtemp(dir=self.folder)  # A search watches its working folder for writes.
        return subprocess.Popen(command, env={**os.environ, **limits}, cwd=empty, **streams)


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

    def finish(self) -> list[float]:
        """Let the program end, and return its losses."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.job.future.result()
        return self.values("loss_")

    def _supervise(self) -> None:
        supervision = SUPERVISION.get()
        assert supervision is not None
        with supervision.of(self.process):
            self.process.wait()


def side_by_side(bench: Bench, models: list[str], uncompiled: list[str]) -> None:
    def each(work: Callable[..., None], cases: Sequence[tuple[Any, ...]], at_once: int) -> None:
        with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda case: work(*case), cases))

    each(bench.prepare, [(model, way) for model in models for way in reversed(RIVALS)], psutil.cpu_count() or 1)
    searches = [(model, "compile", "recipe") for model in models]
    searches += [(model, "eager", "uncompiled") for model in uncompiled]
    each(bench.search, searches, len(searches))
    each(bench.clock, [(model, RIVALS, SEEDS) for model in models], MODELS_AT_ONCE)


def one_by_one(bench: Bench, models: list[str]) -> None:
    for model in models:
        bench.search(model, "eager", "recipe")
        bench.clock(model, RIVALS[:2])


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
    parser.add_argument("--budget", type=float, default=600, help="seconds for each search (%(default)s)")
    parser.add_argument("--uncompiled", nargs="*", help=f"to search without torch.compile too ({' '.join(UNCOMPILED)})")
    parser.add_argument("--python", type=os.path.abspath, help="the programs' interpreter")
    options = parser.parse_args()
    models = options.models or (CPU_MODELS if options.cpu else GPU_MODELS)
    uncompiled = [name for name in (UNCOMPILED if options.uncompiled is None else options.uncompiled) if name in models]
    if paths := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="optimize-", ignore_cleanup_errors=True) as scratch:
        figures = {model: Figures() for model in models}
        bench = Bench(Path(scratch), options.python, options.budget, not options.cpu, figures)

        def write() -> tuple[str, bool]:
            with contextlib.suppress(OSError):  # A search may replace a file meanwhile.
                shutil.make_archive(str(options.output / "optimize-logs"), "gztar", scratch)
            return optimize_tables.write(options.output, bench.figures, None if options.cpu else uncompiled)

        run, cases = (one_by_one, [models]) if options.cpu else (side_by_side, [models, uncompiled])
        thread = threading.Thread(target=run, args=(bench, *cases), daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                thread.join(20)
                if thread.is_alive() and not options.cpu:
                    bench.say(load())
                write()
        finally:
            text, has_missed = write()
            print(text, flush=True)
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
    os._exit(has_missed)  # After Ctrl+C, a thread would start its next program.


if __name__ == "__main__":
    main()
