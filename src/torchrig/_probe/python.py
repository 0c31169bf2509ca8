"""The target interpreter and its packages, read from outside."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .._compat.names import CUPYS, FAMILY, JAXES, TRITONS
from .._compat.releases import parse_build_tag
from .._compat.ties import TAGGED, TIED
from .._facts import Import, Package, Python
from .._files import read_text
from .._interpreter import OUR_OWN, SCRIPTS, Interpreter, find_interpreter
from .._packages.conda import conda_records, is_condas, lost_records
from .._packages.metadata import read_metadata
from .._packages.requirements import Markers, markers_of, specifiers
from ..errors import InputError
from .target import run_script

# What is imported to try each add-on. xformers loads its binary only with its operators.
ADD_ONS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "flash-attn": "flash_attn",
    "sageattention": "sageattention",
    "xformers": "xformers.ops",
    "torch-npu": "torch_npu",
}
PACKAGES = ["torch", "numpy", "pip", "tensorflow", "intel-openmp", "mkl", *TRITONS, *ADD_ONS]
PACKAGES += [*TIED, *TAGGED, *CUPYS, *JAXES, "onnxruntime"]
PACKAGES += [
    f"nvidia-{name}{end}" for name in ("cudnn", "nvjitlink", "cublas") for end in ("", "-cu11", "-cu12", "-cu13")
]
# The start of a requirement that may name one of them, in any spelling.
KNOWN_NAME = rf"(?i:{'|'.join(sorted({name.partition('-')[0] for name in PACKAGES}))})"
MODULES = ["torch", "triton", "tensorflow", "torchcodec"]
MODULES += [module.partition(".")[0] for module in ADD_ONS.values()]

_SCRIPTS = SCRIPTS / "probe"
_INSPECT_TIMEOUT_S = 60
_TOOL_MARKS = ("pipx_metadata.json", "uv-receipt.toml")


def inspect_python(interpreter: Interpreter) -> tuple[Python, dict[str, Package], dict[str, str]]:
    """Describe the interpreter, its packages, and where its modules are."""
    request = json.dumps({"packages": PACKAGES, "modules": MODULES})
    outcome, answer = run_script(interpreter, _SCRIPTS / "inspect_python.py", request, timeout_s=_INSPECT_TIMEOUT_S)
    if answer is None:
        said = "".join(f": {line}" for line in outcome.output.splitlines()[-1:] if outcome.code is not None)
        raise InputError(f"{interpreter.executable} is not a working Python 3.8 or later: it {outcome.ending}{said}")
    found = answer["python"]
    is_private = interpreter.chosen_by == OUR_OWN and any(Path(found["prefix"], name).exists() for name in _TOOL_MARKS)
    python = Python(
        executable=str(interpreter.executable), chosen_by=interpreter.chosen_by, is_private=is_private, **found
    )
    markers, of_conda = markers_of(python), conda_records(Path(python.prefix or ""))
    packages = {name: _package(Path(at["metadata"]), markers, of_conda) for name, at in answer["packages"].items()}
    return python, {name: package for name, package in packages.items() if package is not None}, answer["modules"]


def _package(folder: Path, markers: Markers, of_conda: Container[str]) -> Package | None:
    if (metadata := read_metadata(folder)) is None:
        return None
    version = metadata.version
    installer = "conda" if is_condas(folder, of_conda) else read_text(folder / "INSTALLER").strip() or None
    tags = re.findall(r"^Tag: (\S+)", read_text(folder / "WHEEL"), re.MULTILINE)
    only = re.match(r"cp3(\d+)-cp3", tags[0]) if tags else None
    # flash-attn's wheels carry their build tag only in their file name, which pip notes for a direct install.
    origin = unquote(read_text(folder / "direct_url.json"))
    torch, cuda = parse_build_tag(f"{version} {origin}") if not folder.name.startswith("torch-") else (None, None)
    return Package(
        version=version,
        location=str(folder.parent),
        requires=known_pins(metadata.requires, markers),
        installer=installer,
        python_tag=f"3.{only[1]}" if only else None,
        built_for_torch=torch,
        built_for_cuda=cuda,
    )


def known_pins(requires: Iterable[str], markers: Markers) -> dict[str, str]:
    """Give what these requirements ask, in that interpreter, of the packages that torchrig knows."""
    likely = [line for line in requires if re.match(rf"\s*{KNOWN_NAME}", line)]  # Parsing them all would be slow.
    return {name: str(asked) for name, asked in specifiers(likely, markers).items() if name in PACKAGES}


def stale_in_conda(python: Python) -> list[str]:
    """Name the packages of the stack that conda still lists, though pip has replaced or removed them."""
    prefix = Path(python.prefix or "")
    own = [folder for folder in python.package_folders if Path(folder).is_relative_to(prefix)]
    return sorted(lost_records(conda_records(prefix), own).keys() & {*FAMILY, *TRITONS, "numpy"}) if own else []


def local_modules(installed: dict[str, str]) -> dict[str, str]:
    """Find what a script in the current folder would import in place of torch or Triton."""
    found = {}
    for name in ("torch", "triton"):
        places = [Path(name, "__init__.py"), Path(f"{name}.py")]
        if not installed.get(name, "").endswith(".py"):  # A bare folder counts only if no real package is found.
            places.append(Path(name))
        place = next((os.path.abspath(path) for path in places if os.path.exists(path)), None)
        if place is not None and place != installed.get(name):
            found[name] = place
    return found


def other_python_with_torch(interpreter: Interpreter) -> str | None:
    for name in ("python", "python3", ".venv", "venv"):
        with contextlib.suppress(InputError):
            other = find_interpreter(name)
            if other.executable.parent != interpreter.executable.parent and "torch" in inspect_python(other)[1]:
                return str(other.executable)
    return None


def try_import(python: Interpreter, module: str, timeout_s: float) -> tuple[Import, dict[str, Any]]:
    outcome, answer = run_script(python, _SCRIPTS / "import_module.py", module, timeout_s=timeout_s)
    output = outcome.stderr.strip()[-8000:]
    if answer is not None:
        return Import(state="ok", output=output), answer
    if outcome.state == "timed-out":
        return Import(state="timed-out", ending=f"did not finish in {timeout_s:g} s", output=output), {}
    raised = outcome.state == "failed" and "Traceback (most recent call last)" in outcome.stderr
    return Import(state="error" if raised else "crashed", ending=outcome.ending, output=output), {}
