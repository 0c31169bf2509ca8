"""Check `torchrig profile` against the own clocks of pretrained models on a CPU, and its memory against long runs.

    python benchmarks/profile_cpu.py --python ENV [embeddings generation fine_tune with_lightning memory]

ENV needs transformers, accelerate, sentence-transformers and lightning. Each program is profiled, and then runs by
itself for as many steps. It prints a Markdown table.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchrig._interpreter import find_interpreter

PROGRAMS = Path(__file__).with_name("pretrained")
NAMES = ["embeddings", "generation", "fine_tune", "with_lightning", "memory"]
_TINY = "import torch\nmodel = torch.nn.Linear(8, 8)\nwhile True:\n    model(torch.ones(8))\n"


@dataclass
class Finished:
    seconds: float
    output: bytes
    figures: dict[str, float]
    files: list[str]  # That it left in its working folder.


def run(command: list[str]) -> Finished:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        seconds, log = time.perf_counter() - start, done.stderr.decode(errors="replace")
        if done.returncode:
            sys.exit(log)
        figures = json.loads(log.rpartition("figures:")[2].partition("\n")[0])
        return Finished(seconds, done.stdout, figures, [path.name for path in Path(folder).iterdir()])


def print_row(name: str, profile: list[str], python: str) -> None:
    program = str(PROGRAMS / f"{name}.py")
    profiled = run([*profile, program, "100000"])
    plain = run([python, program, str(profiled.figures["steps"])])
    result, own_ms = json.loads(profiled.output), plain.figures["step_ms"]
    parts = ", ".join(f"{part['name']} {part['ms'] / result['step_ms']:.0%}" for part in result["parts"])
    print(
        f"| {name} | {own_ms:.1f} | {result['step_ms']:.1f} ({result['step_ms'] / own_ms - 1:+.1%}) | {parts} "
        f"| {', '.join(finding['id'] for finding in result['findings']) or 'none'} "
        f"| {plain.seconds:.1f} | {profiled.seconds:.1f} | {', '.join(profiled.files) or 'none'} |",
        flush=True,
    )


def peak_mb(command: list[str]) -> float:
    """Of torchrig and the program together."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--python", default=sys.executable, type=lambda path: str(find_interpreter(path).executable))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as reports:
        profile = [sys.executable, "-m", "torchrig", "profile", "--json", "--python", options.python, "-o", reports]
        print("| Program | Own clock, ms | `step_ms` | Parts | Findings | Own run, s | Profiled | Files left |")
        print(f"{'|---' * 8}|")
        for name in options.names:
            if name != "memory":
                print_row(name, profile, options.python)
        if "memory" in options.names:
            (tiny := Path(reports, "tiny.py")).write_text(_TINY, encoding="utf-8")
            for steps in (5_000, 200_000):
                print(f"\n{steps:,} steps: {peak_mb([*profile, '--steps', str(steps), str(tiny)]):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
