"""What a build needs to know beyond doctor's facts. This observes; toolchain.py judges."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import math
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .. import _process
from .._facts import Facts, Toolkit
from .._files import read_text
from .._interpreter import Interpreter
from .._process import usable_cores
from .._toolchain.machine import Cuda, Machine, TorchRules
from . import gather_facts
from .compilers import probe_compilers
from .toolkits import probe_toolkits

# ATen/cuda/CUDAContext.h includes them, so most extensions need them without using them.
_LIBRARY_HEADERS = ("cusparse.h", "cublas_v2.h", "cusolverDn.h")
_PF_AVX2_INSTRUCTIONS_AVAILABLE = 40
_MORE_TOOLKITS = (
    "/opt/cuda-*",
    "/opt/nvidia/cuda*",
    "/opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*",
    "~/cuda*",
    "~/.local/cuda*",
)


def survey(interpreter: Interpreter) -> Machine:
    """Examine what a build needs of this machine.

    It does not import torch, which can take longer than everything else together.
    """
    facts, variables = gather_facts(interpreter, quick=True), interpreter.environment()
    torch = Path(facts.torch.location) if facts.torch and facts.torch.location else None
    search = os.pathsep.join([*program_folders(facts), variables.get("PATH", "")])
    caches = ("sccache", "ccache") if facts.os == "windows" else ("ccache", "sccache")
    return Machine(
        facts=facts,
        variables=variables,
        compilers=probe_compilers(facts, variables),
        toolkits=_toolkits(facts, variables, torch),
        torch_rules=parse_torch_rules(read_text(torch / "utils" / "cpp_extension.py") if torch else ""),
        cores=_cores(),
        has_avx2=_has_avx2(),
        free_gib=_free_bytes() / 2**30,
        cache=next(filter(None, (shutil.which(name, path=search) for name in caches)), None),
    )


def program_folders(facts: Facts) -> list[str]:
    """List what activating the target environment would put on PATH."""
    if facts.python.executable is None:
        return []
    home = os.path.dirname(facts.python.executable)
    others = [os.path.join(home, "Scripts"), os.path.join(home, "Library", "bin")] if facts.os == "windows" else []
    return [home, *filter(os.path.isdir, others)]


def parse_torch_rules(source: str) -> TorchRules:
    listed = re.search(r"supported_arches = \[([^\]]*)\]", source)
    newest = {}
    for family, table in re.findall(r"^CUDA_(GCC|CLANG)_VERSIONS\b[^{\n]*\{([^}]*)\}", source, re.MULTILINE):
        # The bounds exclude their end in the releases that write it as (N, 0), and include it in older ones.
        for cuda, major, rest in re.findall(r"'(\d+\.\d+)':.*\((\d{1,3}), ([\d, ]+)\)\)", table):
            newest[family.lower(), cuda] = int(major) - (rest == "0")
    standard = re.search(r"""['"]-std=c\+\+(\d\d)['"]""", source)
    return TorchRules(
        capabilities=re.findall(r"\d+\.\d[a-z]?", listed[1]) if listed else None,
        newest=newest,
        standard=int(standard[1]) if standard else None,
        uses_caches="def _wrap_compiler" in source,
        needs_old_setuptools=re.search(r"^from pkg_resources import packaging", source, re.MULTILINE) is not None,
    )


def _toolkits(facts: Facts, variables: Mapping[str, str], torch: Path | None) -> list[Cuda]:
    """List doctor's toolkits, and those that only a later PATH entry, a variable or a customary folder leads to."""
    folders = [value for name, value in variables.items() if re.fullmatch(r"CUDA_(PATH_V\d+_\d+|ROOT)", name)]
    folders += [os.path.dirname(entry.rstrip("/\\")) for entry in variables.get("PATH", "").split(os.pathsep) if entry]
    folders += [home for pattern in _MORE_TOOLKITS for home in sorted(glob.glob(os.path.expanduser(pattern)))]
    found = {_nvcc_in(toolkit.path): toolkit for toolkit in facts.toolkits or [] if toolkit.path}
    for folder in folders:
        if (nvcc := _nvcc_in(folder)) and nvcc not in found:
            found = {_nvcc_in(toolkit.path or ""): toolkit for toolkit in probe_toolkits(Path(folder))} | found
    return [_describe(toolkit, nvcc, torch) for nvcc, toolkit in found.items() if nvcc and toolkit.version]


def _nvcc_in(folder: str) -> str | None:
    found = shutil.which("nvcc", path=os.path.join(folder, "bin"))
    return found and os.path.realpath(found)


def _describe(toolkit: Toolkit, real_nvcc: str, torch: Path | None) -> Cuda:
    homes = (Path(os.path.abspath(toolkit.path or "")), Path(real_nvcc).parent.parent)  # The second, for a link.
    home = next((place for place in homes if (place / "include").is_dir() and _runtime_header(place)), homes[0])
    nvcc = shutil.which("nvcc", path=home / "bin") or real_nvcc
    listing = _process.run([nvcc, "--list-gpu-arch"], timeout_s=30).stdout
    header = _runtime_header(home)
    is_apart = header is not None and header.parent != home / "include"  # As conda lays it out.
    own = header.parent if header else home / "include"
    library = own.parent / "lib"  # On Windows, torch looks only in lib/x64.
    includes = _with_torchs_headers(own, torch)
    runtime = toolkit.unlinked_runtime if toolkit.is_rootless else None  # Only pip may change that folder.
    return Cuda(
        toolkit=replace(toolkit, unlinked_runtime=None) if runtime else toolkit,
        runtime_to_link=runtime,
        version=toolkit.version or "",
        home=str(home),
        nvcc=nvcc,
        capabilities=[".".join(digits) for digits in re.findall(r"^compute_(\d+)(\d)$", listing, re.MULTILINE)] or None,
        more_includes=[str(own)] if is_apart else [],
        torch_includes=[str(include) for include in includes[1:]],
        more_libraries=[str(library)] if is_apart or (library / "cudart.lib").is_file() else [],
        lacks=[name for name in _LIBRARY_HEADERS if not any((include / name).is_file() for include in includes)],
    )


def _with_torchs_headers(own: Path, torch: Path | None) -> list[Path]:
    """List the toolkit's include folder, then those of torch's wheels for the libraries that it lacks."""
    includes = [own]
    for name in _LIBRARY_HEADERS:
        if torch and not any((include / name).is_file() for include in includes):
            includes += [header.parent for header in sorted(torch.parent.glob(f"nvidia/*/include/{name}"))[:1]]
    return includes


def _runtime_header(home: Path) -> Path | None:
    places = [home / "include" / "cuda_runtime.h", *sorted(home.glob("targets/*/include/cuda_runtime.h"))]
    return next((place for place in places if place.is_file()), None)


def _cores() -> int:
    cores = usable_cores()
    with contextlib.suppress(ValueError, ZeroDivisionError):  # A container's share, if it has one.
        quota, period = map(int, read_text(Path("/sys/fs/cgroup/cpu.max")).split())
        return max(1, min(cores, math.ceil(quota / period)))
    return cores


def _has_avx2() -> bool:
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_PF_AVX2_INSTRUCTIONS_AVAILABLE))
    return {"avx2", "fma"} <= set(read_text(Path("/proc/cpuinfo")).split())


def _free_bytes() -> int:
    """Measure the memory that a build may use.

    A container or a Slurm job sees the whole host's memory, and is killed at its own limit.
    """
    import psutil

    free = int(psutil.virtual_memory().available)
    root = Path("/sys/fs/cgroup")
    own = re.search(r"^0::/(.*)", read_text(Path("/proc/self/cgroup")), re.MULTILINE)
    group = Path(own[1] if own else "")
    limits = [root / level / "memory.max" for level in (group, *group.parents)]
    limits.append(root / "memory/memory.limit_in_bytes")
    for limit in limits:
        with contextlib.suppress(ValueError):
            used = re.search(r"^(?:anon|total_rss) (\d+)", read_text(limit.with_name("memory.stat")), re.MULTILINE)
            free = min(free, int(read_text(limit)) - (int(used[1]) if used else 0))
    return max(free, 0)
