"""An environment that is to be changed."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._compat.tables import major_minor
from .._facts import Facts, Python
from .._files import read_text
from .._interpreter import SCRIPTS, Interpreter
from .._packages.conda import conda_records
from .._packages.requirements import Markers, markers_of
from .._probe.python import inspect_python
from .._probe.target import run_script
from .._shell import Command, Shell
from ..errors import InputError, TorchrigError
from .inventory import Installed, read_records


@dataclass(frozen=True)
class Environment:
    interpreter: Interpreter
    python: Python
    prefix: Path
    sites: list[Path]
    seeds: str | None
    hiding: Mapping[str, str]  # The packages that Python finds in a folder ahead of the environment's own.
    pip_version: str | None

    @property
    def version(self) -> str:
        return self.python.version or ""

    @property
    def markers(self) -> Markers:
        return markers_of(self.python)

    @property
    def is_condas(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def of_conda(self) -> dict[str, str]:
        """The records that conda owns, with its names for their packages."""
        return conda_records(self.prefix)

    @property
    def seed_packages(self) -> list[str]:
        """The packages that a new environment must start with.

        Without its own pip, `pip install` in the activated environment would go to another Python. Triton and
        torch.compile import setuptools, which torch asks for only from Python 3.12 on.
        """
        return ["pip", *(["setuptools"] if major_minor(self.version) < (3, 12) else [])] if self.seeds else []

    def records(self) -> list[Installed]:
        return read_records(self.sites, self.of_conda)

    def installed(self) -> dict[str, Installed]:
        return {package.name: package for package in self.records()}


def open_environment(interpreter: Interpreter) -> Environment:
    python, packages, _ = inspect_python(interpreter)
    outcome, layout = run_script(interpreter, SCRIPTS / "probe" / "layout.py", timeout_s=60)
    if layout is None:
        raise InputError(f"{interpreter.executable} did not say where its packages are: it {outcome.ending}")
    prefix, sites = Path(layout["prefix"]), list(map(Path, layout["sites"]))
    hiding = {
        name: package.location
        for name, package in packages.items()
        if package.location and _comes_first(Path(os.path.realpath(package.location)), prefix, python)
    }
    pip = packages["pip"].version if python.has_pip and "pip" in packages.keys() - hiding.keys() else None
    return Environment(interpreter, python, prefix, sites, layout["seeds"], hiding, pip)


def _comes_first(folder: Path, prefix: Path, python: Python) -> bool:
    """Tell whether Python searches this folder before the environment's own.

    PYTHONPATH always does, and the user's own site-packages does in all but a virtual environment.
    """
    named = map(os.path.realpath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return not folder.is_relative_to(prefix) and (python.kind != "venv" or str(folder) in named)


def check_changeable(environment: Environment) -> None:
    if environment.python.externally_managed:
        raise TorchrigError(
            f"the system owns the packages of {environment.interpreter.executable}, so torchrig leaves them alone; "
            "make an environment with `torchrig setup .venv`"
        )
    if not all(site.is_relative_to(environment.prefix) for site in environment.sites):
        raise TorchrigError(f"{environment.interpreter.executable} keeps its packages outside {environment.prefix}")


def check_not_private(environment: Environment, facts: Facts) -> None:
    """Raise if no environment was named, and this is the one that pipx or uv made for torchrig alone."""
    if facts.torch is None and environment.python.is_private:
        raise TorchrigError(
            "no environment is active, and your programs would not see a torch in torchrig's private one; "
            "name yours with --python, or make one with `torchrig setup .venv`"
        )


def former_place(environment: Environment) -> str | None:
    """Where a virtual environment was made, if it has been moved or copied since: its scripts still lead there."""
    text = read_text(environment.prefix / "bin" / "activate")
    found = re.search(r"^\s*(?:export )?VIRTUAL_ENV=(['\"]?)(/[^'\"$\\\n\ufffd]+)\1$", text, re.MULTILINE)
    return found[2] if found and Path(os.path.realpath(found[2])) != environment.prefix else None


def activation_command(environment: Environment, shell: Shell) -> Command:
    """Return the command that activates the environment, or else the one that starts its Python."""
    python = environment.interpreter.executable
    if environment.python.kind == "conda":
        tool = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
        return [tool, "activate", str(environment.prefix)]
    if environment.python.kind != "venv" or former_place(environment):
        return [str(python)]
    if shell == "bash":
        return ["source", str(python.parent / "activate")]
    return [str(python.parent / ("activate.bat" if shell == "cmd" else "Activate.ps1"))]
