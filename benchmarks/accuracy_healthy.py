"""Check that `torchrig accuracy` raises no false alarm, catches a planted error, and is quick enough.

    python benchmarks/accuracy_healthy.py gpu     # eight models in two precisions, side by side
    python benchmarks/accuracy_healthy.py cpu --jobs 1 --timed    # three pretrained models
    python benchmarks/accuracy_healthy.py tiny:float32 tiny:float32:planted

The target needs torch, transformers, timm, peft and PyG. With --timed, each healthy program also runs on its own for
the same steps: after the check with --jobs 1, and else beside it. Both sides start from empty caches. It prints a
Markdown table, and exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from torchrig._interpreter import Interpreter, find_interpreter
from torchrig.accuracy import Check, Options, record_baseline

PROGRAM = str(Path(__file__).with_name("accuracy_models.py"))
MODELS = ["resnet", "gpt2", "qwen2", "vit", "llama", "convnext", "bert", "graphsage"]
SETS = {
    "gpu": [
        *(f"{model}:{dtype}" for model in MODELS for dtype in ("bfloat16", "float32")),
        *(f"{model}:float32:planted" for model in ("gpt2", "graphsage")),
    ],
    "cpu": ["minilm:float32", "resnet50:float32", "distilgpt2:float32", "distilgpt2:float32:planted"],
}
MAX_SLOWDOWN = 2.0


def command_of(case: str, interpreter: Interpreter, cache: Path | None) -> list[str]:
    model, dtype, *planted = case.split(":")
    with_cache = ["env", f"TORCHINDUCTOR_CACHE_DIR={cache}"] if cache else []
    return [*with_cache, str(interpreter.executable), PROGRAM, model, dtype, *(["--planted"] if planted else [])]


def checked(command: list[str], interpreter: Interpreter, options: Options, folder: Path) -> tuple[Check, float]:
    """Keep the logs, and all that was measured."""
    started = time.monotonic()
    with (folder / "progress.log").open("w", encoding="utf-8", buffering=1) as log:

        def announce(text: str) -> None:
            print(f"{time.monotonic() - started:.1f} s: {text}", file=log)

        with record_baseline(command, interpreter, options, announce) as baseline:
            announce("Running the compiled program")
            check = baseline.check(output=folder / "compiled.log")
            size = sum(file.stat().st_size for file in baseline.folder.rglob("*"))
            announce(f"Done, with {size / 1e9:.2f} GB on disk")
            shutil.copytree(baseline.folder, folder, ignore=shutil.ignore_patterns("tapes"), dirs_exist_ok=True)
    (folder / "check.json").write_text(json.dumps(dataclasses.asdict(check)), encoding="utf-8")
    return check, time.monotonic() - started


def seconds_of(command: list[str], timeout_s: float) -> float:
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True, timeout=timeout_s)
    return time.monotonic() - started


def row_of(case: str, interpreter: Interpreter, options: argparse.Namespace) -> tuple[str, bool]:
    folder = options.folder / case.replace(":", "-")
    folder.mkdir(parents=True, exist_ok=True)
    is_planted = case.endswith("planted")
    is_timed = options.timed and not is_planted
    with tempfile.TemporaryDirectory() as caches, ThreadPoolExecutor(1) as beside:
        alone = [*command_of(case, interpreter, Path(caches, "own")), "--steps", str(options.steps)]
        timing = beside.submit(seconds_of, alone, options.timeout) if is_timed and options.jobs > 1 else None
        command = command_of(case, interpreter, Path(caches, "checked") if is_timed else None)
        check, seconds = checked(command, interpreter, Options(steps=options.steps, timeout_s=options.timeout), folder)
        own = ""
        is_met = check.agrees
        if is_timed:  # Run second, it finds the libraries in memory. That counts against the check.
            own_s = timing.result() if timing else seconds_of(alone, options.timeout)
            own = f"{own_s:.0f} ({seconds / own_s:.2f}x)"
            is_met &= seconds <= MAX_SLOWDOWN * own_s
    if is_planted:  # Its layer, and no other.
        wrong = {value.name for call in check.calls for value in call.differences if value.verdict == "wrong"}
        is_met = len(wrong) == 1 and check.first_wrong is not None and check.first_wrong.kind == "backward"
    errors = ["" if error is None else f"{error:.1e}" for error in (check.error, check.gradient_error)]
    dropout = "fixed" if any(note.startswith("Dropout drew") for note in check.notes) else "eager's"
    cells = [case, check.verdict, *errors, check.reference or "", dropout, f"{seconds:.0f}", own, check.reason or ""]
    return f"| {' | '.join(cells)} | {'' if is_met else 'missed'} |", is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="gpu, cpu, or MODEL:DTYPE[:planted]")
    parser.add_argument("--python")
    parser.add_argument("--jobs", type=int, default=len(SETS["gpu"]))
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--timeout", type=float, default=900, help="of each run, in seconds")
    parser.add_argument("--folder", type=Path, default=Path("results/accuracy-healthy"))
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    cases = [case for word in options.cases for case in SETS.get(word, [word])]
    interpreter = find_interpreter(options.python or sys.executable)
    if min(options.jobs, len(cases)) > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    print("| Case | Verdict | Error | Of gradients | Reference | Dropout's masks | Check, s | On its own | Reason | |")
    print(f"{'|---' * 10}|", flush=True)
    met = []
    # From an empty folder, where the cases do not see each other's logs change.
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(options.jobs) as pool:
        os.chdir(home)
        rows = {pool.submit(row_of, case, interpreter, options): case for case in cases}
        for future in as_completed(rows):
            try:
                row, is_met = future.result()
            except Exception:
                traceback.print_exc()
                row, is_met = f"| {rows[future]} | failed |", False
            print(row, flush=True)
            met.append(is_met)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
