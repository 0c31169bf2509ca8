"""Make the READMEs' samples and the pictures in docs/images from real runs. It needs Linux and an idle machine.

    .venv/bin/python scripts/write_samples.py text                # about three minutes
    .venv/bin/python scripts/write_samples.py pictures [RESULTS]  # of the quick start's pages; it needs Chromium

A sample is a command's whole standard output. Long lines are wrapped, and the folder is called ~/project.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from torchrig._cli._tour import copy_program

ROOT = Path(__file__).parent.parent
READMES = (ROOT / "README.md", ROOT / "README.zh-CN.md")
# By the name in a README's `<!-- sample: NAME -->`: the variables to set, the arguments, and the exit code.
SAMPLES = {
    "doctor": ({"CXX": "g++-9"}, "doctor --for compile", 1),
    "profile": ({}, "profile tiny_bert.py cpu", 0),
    "optimize": ({}, "optimize --budget 120 tiny_bert.py cpu", 0),
}
# By the picture's name: the page, and the most of its height to show.
PICTURES = {
    "demo": ("torchrig_demo_*.html", 1300),
    "profile": ("torchrig_profile_*.html", 860),
    "fusion": ("inductor_triton_*.html", 850),
}
_PROJECT = "~/project"
_COLUMNS, _PAGE_WIDTH = 100, 1000


def write_text() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project").resolve()
        project.mkdir()
        (project / ".venv").symlink_to(sys.prefix)
        copy_program(project)
        samples = {name: _sample(project, *run) for name, run in SAMPLES.items()}
    for readme in READMES:
        text = readme.read_text(encoding="utf-8")
        block = re.compile(r"(<!-- sample: (\w+) -->\n```text\n).*?(```)", re.DOTALL)
        readme.write_text(block.sub(lambda found: found[1] + samples[found[2]] + found[3], text), encoding="utf-8")


def _sample(project: Path, variables: dict[str, str], arguments: str, exit_code: int) -> str:
    environment = {
        "PATH": f"{project / '.venv' / 'bin'}{os.pathsep}{os.defpath}",
        "VIRTUAL_ENV": str(project / ".venv"),
        "TORCHINDUCTOR_CACHE_DIR": str(project.with_name("cache")),
        "COLUMNS": str(_COLUMNS),
        "LANG": "C.UTF-8",
        **variables,
    }
    done = subprocess.run(["torchrig", *shlex.split(arguments)], cwd=project, env=environment, stdout=subprocess.PIPE)
    output = done.stdout.decode().replace(f"{project}{os.sep}", f"{_PROJECT}{os.sep}")
    if done.returncode != exit_code or str(ROOT) in output or sys.prefix in output:
        sys.exit(f"{output}\nerror: this is no sample: it exited with {done.returncode}, or it names this checkout")
    lines = [textwrap.fill(line.rstrip(), _COLUMNS, break_long_words=False) for line in output.splitlines()]
    settings = "".join(f"{name}={value} " for name, value in variables.items())
    return "\n".join([f"$ {settings}torchrig {arguments}", *lines, ""])


def write_pictures(results: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (pattern, max_height) in PICTURES.items():
            text = max(results.glob(pattern)).read_text(encoding="utf-8")
            tab = browser.new_page(viewport={"width": _PAGE_WIDTH, "height": 100})
            tab.set_content(text.replace(str(results.resolve().parent), _PROJECT))
            height = min(max_height, tab.evaluate("document.documentElement.scrollHeight"))
            tab.set_viewport_size({"width": _PAGE_WIDTH, "height": height})
            tab.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["text", "pictures"])
    parser.add_argument("results", nargs="?", type=Path, default=ROOT / "results")
    given = parser.parse_args()
    if given.what == "text":
        write_text()
    else:
        write_pictures(given.results)
