"""PyTorch under USE_SYSTEM_LIBS, which takes some libraries from the system and stops checking its submodules."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from ..._causes.findings import finding
from ..._compat.builds import Submodule, pytorch_submodules
from ..._compat.names import X86_64
from ..._findings import Fix
from ..._toolchain.machine import Machine
from ..._toolchain.system_packages import system_install
from ..extension.source import is_empty
from ..recipe import Recipe
from .checkout import Checkout
from .libraries import named_folders, native_prefix

SYSTEM_PREFIXES = (Path("/usr/local"), Path("/usr"))
_CMAKE_FILES = ("cmake/Dependencies.cmake", "caffe2/CMakeLists.txt", "torch/CMakeLists.txt")
_INSIDE_A_PREFIX = ("include", "include/*-linux-*", "lib", "lib64", "lib/*-linux-*")
_SEARCH_PATHS = ("CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH", "CPATH", "LIBRARY_PATH")


def needed_submodules(checkout: Checkout, is_off: Callable[[str], bool], *, with_mkl: bool) -> list[Submodule]:
    """Those of this release that are in use. A distribution's archive may lack even their empty folders."""
    named = re.findall(r"third_party/([\w-]+)", "\n".join(map(checkout.read, _CMAKE_FILES)))
    return [
        submodule
        for submodule in pytorch_submodules()
        if (submodule.name in named or (checkout.folder / "third_party" / submodule.name).is_dir())
        and not any(map(is_off, submodule.switches))
        and not (submodule.unless_mkl and with_mkl)
    ]


def check_submodules(recipe: Recipe, checkout: Checkout, machine: Machine, needed: list[Submodule]) -> None:
    """Name the empty submodules for which the system's libraries do not stand in."""
    empty = [each for each in needed if not each.files and is_empty(checkout.folder / "third_party" / each.name)]
    if not empty:
        return
    seen = f"USE_SYSTEM_LIBS does not replace these empty or absent folders of third_party: {_names(empty)}"
    text = "Fill each from its repository, at the commit that this release pins, or clone PyTorch with --recursive."
    if optional := [each for each in empty if each.switches]:
        switches = " ".join(f"{each.switches[-1]}=0" for each in optional)
        text += f" To do without {_names(optional)}, set {switches}."
    # On other platforms, PyTorch turns some of the switches off by itself.
    is_certain = optional != empty or (machine.facts.os == "linux" and machine.facts.machine in X86_64)
    recipe.findings.append(
        finding("error" if is_certain else "warning", "git-submodules-missing", ["build"], seen, Fix(text))
    )


def check_libraries(recipe: Recipe, machine: Machine, needed: list[Submodule]) -> None:
    """Name the libraries that the system lacks. It is a warning, since CMake can be told of more places."""
    if machine.facts.os != "linux":
        return
    prefixes = [*named_folders(machine, "CMAKE_PREFIX_PATH"), native_prefix(machine), *SYSTEM_PREFIXES]
    folders = [folder for prefix in prefixes for inner in _INSIDE_A_PREFIX for folder in prefix.glob(inner)]
    folders += named_folders(machine, *_SEARCH_PATHS)
    lacking = [
        each for each in needed if not all(any(any(folder.glob(name)) for folder in folders) for name in each.files)
    ]
    if lacking:
        commands = system_install(machine.facts, apt=" ".join(package for each in lacking for package in each.apt))
        fix = Fix("Install their development packages, or add their prefix to CMAKE_PREFIX_PATH.", commands)
        seen = f"USE_SYSTEM_LIBS takes these from the system, where they were not found: {_names(lacking)}"
        recipe.findings.append(finding("warning", "pytorch-library-missing", ["build"], seen, fix))


def _names(submodules: list[Submodule]) -> str:
    return ", ".join(each.name for each in submodules)
