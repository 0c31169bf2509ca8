"""How often `torchrig accuracy` calls a wrong result wrong, names its stage and line, and cures it.

python benchmarks/accuracy_faults.py [--python P] [--jobs N] [--labels FILE] [--save FOLDER] [FOLDER | PROGRAM.py]...

The default is tests/programs/wrong. Of a folder with files called wrong_*.py, only those are taken. The stages are in
a labels.json beside the programs, or in --labels. A cure is judged by the program's own output, and not by torchrig:
it must print the numbers that it prints in eager, or, given the argument `truth`, a small `max_abs_diff` as JSON.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torchrig._interpreter import find_interpreter

PROGRAMS = Path(__file__).parents[1] / "tests" / "programs" / "wrong"
MARK = "The fault is here."
NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?|nan")
TOLERANCE = 1e-3
SCORES = ("wrong", "stage", "culprit", "line", "cured", "script")


def run(words: list[str], folder: Path, log: str, **variables: str) -> str:
    with open(folder / log, "w", encoding="utf-8") as errors:
        environment = {"OMP_NUM_THREADS": "1", **os.environ, **variables}
        return subprocess.run(
            words, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ).stdout


def is_cured(program: Path, recipe: str, python: str, folder: Path) -> bool:
    words = [sys.executable, "-m", "torchrig", "apply", "--python", python, recipe, str(program), "truth"]
    cured = run(words, folder, "cured.log")
    if found := re.search(r'"max_abs_diff": "?([^,"}]+)', cured):
        return float(found[1]) < TOLERANCE
    eager = NUMBER.findall(run([python, str(program)], folder, "eager.log", TORCHDYNAMO_DISABLE="1"))
    numbers = NUMBER.findall(cured)
    pairs = zip(map(float, numbers), map(float, eager), strict=True)
    return 0 < len(numbers) == len(eager) and all(math.isclose(*pair, rel_tol=TOLERANCE) for pair in pairs)


def scored(program: Path, label: dict[str, Any], python: str, folder: Path) -> dict[str, bool | None]:
    """A score is None where nothing is known to judge by."""
    folder.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    words = [sys.executable, "-m", "torchrig", "accuracy", "--json", "--python", python, str(program)]
    result = json.loads(run(words, folder, "accuracy.log") or "{}")
    seconds, lines = time.monotonic() - start, program.read_text(encoding="utf-8").splitlines()
    marked = [number for number, line in enumerate(lines, 1) if line.endswith(MARK)]
    culprits = [culprit["name"] for culprit in result.get("culprits", [])]
    scores = {
        "wrong": result.get("verdict") == "wrong",
        "stage": result.get("stage") == label["stage"] if "stage" in label else None,
        "culprit": culprits == [label["culprit"]] if "culprit" in label else None,
        "line": result.get("line") in marked if marked else None,
        "cured": bool(result.get("apply")) and is_cured(program, result["apply"], python, folder),
        "script": bool(result.get("script")),
    }
    missed = ", ".join(name for name, score in scores.items() if score is False) or "nothing"
    print(
        f"{program.name}: {result.get('verdict')}, {result.get('stage')}, {culprits}, line {result.get('line')}, "
        f"cure {result.get('cure')}; {len(result.get('runs', []))} runs, {seconds:.0f} s; missed: {missed}",
        flush=True,
    )
    return scores


def labelled(paths: list[Path], labels: Path | None) -> dict[Path, dict[str, Any]]:
    found = {}
    for path in map(Path.resolve, paths):
        for program in sorted(path.glob("wrong_*.py")) or sorted(path.glob("*.py")) or [path]:
            file = labels or program.with_name("labels.json")
            known = json.loads(file.read_text(encoding="utf-8"))["programs"] if file.exists() else {}
            found[program] = known.get(program.name, {})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[PROGRAMS])
    parser.add_argument("--python", default=sys.executable, type=lambda path: str(find_interpreter(path).executable))
    parser.add_argument("--jobs", type=int, default=1, help="how many programs to check side by side")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--save", type=Path, help="a folder for each program's reports and logs")
    options = parser.parse_args()
    programs = labelled(options.paths, options.labels)
    if any("device" in label for label in programs.values()):
        asked = [options.python, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
        if subprocess.run(asked).returncode:
            programs = {program: label for program, label in programs.items() if "device" not in label}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        root = (options.save or Path(scratch)).resolve()
        jobs = [pool.submit(scored, path, label, options.python, root / path.stem) for path, label in programs.items()]
        results = [job.result() for job in jobs]
    for name in SCORES:
        if judged := [scores[name] for scores in results if scores[name] is not None]:
            print(f"{name}: {judged.count(True)} of {len(judged)}")


if __name__ == "__main__":
    main()
