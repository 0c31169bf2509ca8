"""Running a workload, and torchrig on it, with a compile cache of its own."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

WORKLOADS = Path(__file__).with_name("workloads.py")


class Runs:
    def __init__(self, name: str, device: str, folder: Path) -> None:
        self.name = name
        self.dump = folder / "dump"
        self.cache = (folder / "cache").absolute()
        self.command = [sys.executable, str(WORKLOADS), name, device]
        self.environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(self.cache)}
        self.environment["TRITON_CACHE_DIR"] = str(self.cache / "triton")
        self.compile_s = 0.0  # The first steps, from a cold cache.
        self.compare_s: list[float] = []
        self._folder = folder
        shutil.rmtree(self.cache, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, *command: object, **variables: str) -> str:
        environment = {**self.environment, **variables}
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)
        with (self._folder / "log.txt").open("a", encoding="utf-8") as log:
            log.write(done.stderr)
        if done.returncode and '"kernels"' not in done.stdout and '"changes"' not in done.stdout:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        if found := re.search(r"compiled and ran in ([\d.]+) s", done.stderr):
            self.compile_s = float(found[1])
        return done.stdout

    def torchrig(self, command: str, *words: object) -> dict[str, Any]:
        start = [sys.executable, "-m", "torchrig", "fusion", command, "--json"]
        start += [] if command == "diff" else ["--python", sys.executable]
        return dict(json.loads(self.run(*start, *words)))

    def capture(self, *options: str) -> None:
        self.torchrig("capture", "-d", self.dump, *options, *self.command[1:])

    def compare(self) -> dict[str, Any]:
        start = time.perf_counter()
        report = self.torchrig("compare", "-d", self.dump, "-o", self._folder)
        self.compare_s.append(time.perf_counter() - start)
        return report


class Reference:
    """A process that times whole steps without torchrig."""

    def __init__(self, runs: Runs, *tuned: str) -> None:
        pipe = subprocess.PIPE
        command = [*runs.command, "--reference", *tuned]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=runs.environment)

    def ask(self) -> list[dict[str, Any]]:
        """The first request has it compile, and each later one has it time some turns."""
        assert self._process.stdin is not None and self._process.stdout is not None
        print("go", file=self._process.stdin, flush=True)
        return list(json.loads(self._process.stdout.readline()))

    def close(self) -> None:
        self._process.communicate()
