"""The manual's commands and Python examples work, each page's in its order, in a new project's folder."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

# How an example starts, and why it is not run.
NOT_RUN = {
    "pipx ": "it downloads torchrig's dependencies, and edits the shell's start-up file",
    "py -m pip install .": "it downloads torchrig's dependencies",
    "torchrig setup ": "it downloads torch",
    "py -m torchrig setup ": "it downloads torch",
    "torchrig install ": "it downloads packages",
    "torchrig build . ": "it needs a package in this folder, and the example with my_ops builds one",
    "torchrig build torch-scatter": "it downloads a source",
    "torchrig build git+": "it downloads a source",
    "git clone ": "it downloads PyTorch",
    "torchrig build pytorch": "it needs a checkout of PyTorch",
    "torchrig fusion compare -d DIR": "it needs an Ascend NPU",
    "python benchmarks/": "it needs a GPU or pretrained models, or an idle machine for minutes",
    "python scripts/run_tests.py": "it runs these tests",
    "bash .ci/run": "it runs these tests",
    "def changes()": "it is an excerpt of a recipe",
}
# These compile, or start several ranks. The worked paths repeat the other pages' commands on a larger program.
SLOW = re.compile(
    r"torchrig (accuracy|optimize|verify|bench|build|fusion (run|tune|capture|compare|diff results))"
    r"|torchrun|torchrig_recipe_|pytest|torch\.compile"
)
WORKED_PATHS = {"linux.md", "windows.md"}

# What the manual takes the reader to have.
PROJECT = {
    "requirements.txt": "torch\nnumpy\n",
    "error.log": "AssertionError: Torch not compiled with CUDA enabled\n",
    "recipe.py": (ROOT / "tests/fixtures/recipe-v2.py").read_text("utf-8"),
    "train.py": """\
import os

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh())
forward = torch.compile(model) if os.environ["COMPILE"] == "True" else model
for _ in range(300):
    forward(torch.randn(256, 64)).sum().backward()
""",
}


class Example(NamedTuple):
    kind: str
    text: str


def examples_of(page):
    """Each line of a shell's block, and each other block whole. A `text` block is output, unless it names a file."""
    for kind, block in FENCED.findall(page.read_text("utf-8")):
        text = textwrap.dedent(block)
        if kind in ("sh", "powershell"):
            yield from (Example("sh", line) for line in text.splitlines() if line and not line.startswith("#"))
        elif kind != "text" or file_name(text):
            yield Example(kind, text)


def file_name(text):
    return (found := re.match(r"# (\w+\.\w+)\n", text)) and found[1]


EXAMPLES = {page.name: list(examples_of(page)) for page in sorted(ROOT.glob("docs/*.md"))}


def cases():
    for page, examples in EXAMPLES.items():
        every = [example for example in examples if not example.text.startswith(tuple(NOT_RUN))]
        quick = [] if page in WORKED_PATHS else [example for example in every if not SLOW.search(example.text)]
        if quick:
            yield pytest.param(quick, False, id=f"{page}-quick")
        if every != quick:
            yield pytest.param(every, True, id=f"{page}-whole", marks=pytest.mark.exhaustive)


def link_our_packages(site):
    """Install them as links, which torchrig refuses to change, and without their scripts."""
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if (entry / "RECORD").is_file():
            record = shutil.copytree(entry, site / entry.name) / "RECORD"
            record.write_bytes(re.sub(rb"(?m)^\.\./.*\n", b"", record.read_bytes()))
        else:
            (site / entry.name).symlink_to(entry)


class Reader:
    """Follows examples in a home of its own, without an index."""

    def __init__(self, home, *, compiles):
        self.folder, programs = home / "project", home / "bin"
        venv.create(self.folder / ".venv", symlinks=True)
        link_our_packages(next(self.folder.glob(".venv/lib/*/site-packages")))
        for name, text in PROJECT.items():
            (self.folder / name).write_text(text, "utf-8")
        programs.mkdir()
        target = self.folder / ".venv/bin/python"
        for name, command in {
            "torchrig": f"'{sys.executable}' -m torchrig",
            "py": f"'{sys.executable}'",
            "torchrun": f"'{target}' -m torch.distributed.run --standalone",
        }.items():
            (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
            (programs / name).chmod(0o755)
        kept = ("LANG", "LC_ALL", "OMP_NUM_THREADS", "TORCHRIG_TURN_LOCK")
        self.env = {name: os.environ[name] for name in kept if name in os.environ} | {
            "PATH": os.pathsep.join([str(programs), str(target.parent), os.environ["PATH"]]),
            "HOME": str(home),
            "TORCHINDUCTOR_CACHE_DIR": str(home / "inductor"),
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
            "COMPILE": str(compiles),
        }

    def follow(self, example):
        assert example.kind in ("sh", "python", "text"), f"the block's language is not known: {example.text}"
        if name := file_name(example.text):
            (self.folder / name).write_text(example.text, "utf-8")
        if example.kind == "python":
            (self.folder / "example.py").write_text(example.text, "utf-8")
            self.run("python example.py")
        elif example.kind == "sh":
            self.run(example.text)

    def run(self, line):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", buffering=0) as typed, open(terminal, "rb") as stdin:
            typed.write(b"y\n" * 5)
            command = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(
                command, stdin=stdin, capture_output=True, cwd=self.folder, env=self.env, timeout=1200
            )
        output = (done.stdout + done.stderr).decode(errors="replace")
        # Whether a second run is slower than the first depends on the machine's load.
        is_slower = "--fail-over" in line and done.returncode == 1 and "error:" not in output
        assert (done.returncode == 0 or is_slower) and "Traceback" not in output, f"{line}\n{output}"


needs_bash = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="the examples need bash")


@needs_bash
@pytest.mark.slow
@pytest.mark.parametrize(("examples", "compiles"), list(cases()))
def test_the_examples_work(examples, compiles, tmp_path):
    reader = Reader(tmp_path, compiles=compiles)
    for example in examples:
        reader.follow(example)


@needs_bash
@pytest.mark.parametrize(
    "example",
    [
        Example("sh", "torchrig explain missing.log | cat"),
        Example("python", "import torchrig.missing"),
        Example("", ""),
    ],
    ids=["command", "python", "no-language"],
)
def test_a_broken_example_fails(example, tmp_path):
    with pytest.raises(AssertionError):
        Reader(tmp_path, compiles=False).follow(example)


def test_each_reason_belongs_to_an_example():
    texts = [example.text for examples in EXAMPLES.values() for example in examples]
    assert [start for start in NOT_RUN if not any(text.startswith(start) for text in texts)] == []
