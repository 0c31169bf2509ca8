"""The recipe for PyTorch: by setup.py up to 2.13, and by scikit-build-core after that."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from ..._causes.findings import finding
from ..._compat.limits import LIMITS
from ..._compat.names import X86_64
from ..._compat.releases import needs_numpy_1, releases
from ..._compat.tables import dotted, major_minor, version_tuple
from ..._files import read_text
from ..._findings import Fix
from ..._project.pyproject import read_project
from ..._toolchain.advice import conda_install
from ..._toolchain.machine import Cuda, Machine
from ..._toolchain.needs import ToolchainRequirements
from ..extension.source import empty_submodules
from ..problems import missing
from ..recipe import BuildOptions, Recipe
from ..requirements import VisiblePackages, install_steps, package_step, unmet, wheel_step
from ..script import Step
from ..toolchain.choose import choose_toolchain
from . import submodules, system_libraries
from .checkout import Checkout, check_python, check_room, note_cpu_build, require_numpy_1, wants_cuda
from .libraries import cudnn_fix, find_cudnn, named_folders, native_prefix, program_files, root_with

_CUDA_HEADERS = ("cublas_v2.h", "cufft.h", "curand.h", "cusolverDn.h", "cusparse.h", "nvrtc.h")
# In ninja's log, which also has a line for each generated header, and one more for each time that a file was compiled.
_OBJECT = re.compile(r"\t([^\t\n]+\.o(?:bj)?)\t")
_ON, _OFF = ("1", "ON", "TRUE", "YES", "Y"), ("0", "OFF", "FALSE", "NO", "N")


def pytorch_recipe(
    checkout: Checkout, machine: Machine, installed: VisiblePackages, options: BuildOptions, out: Path
) -> Recipe:
    with_cuda = wants_cuda(machine, options, "USE_CUDA", "TORCH_CUDA_ARCH_LIST")
    needs = _needs(checkout, machine, with_cuda)
    recipe = Recipe(title=str(checkout), needs=needs, toolchain=choose_toolchain(machine, needs), with_cuda=with_cuda)
    note_cpu_build(recipe, machine, options, "USE_CUDA")
    oldest = checkout.search("pyproject.toml", r'^requires-python *= *">= *(\d+\.\d+)') or checkout.pytorch.python
    newest = [
        release.python[1] for release in releases() if major_minor(release.torch) == major_minor(checkout.version)
    ]
    check_python(recipe, checkout, machine, oldest, None)
    if newest and major_minor(machine.facts.python.version) > major_minor(newest[-1]):
        recipe.notes.append(
            f"{checkout} was released for Python {newest[-1]} at most, and may not compile for this one"
        )
    check_room(recipe, checkout, machine, is_resumed=(checkout.folder / "build/.ninja_log").exists())
    _add_requirements(recipe, checkout, machine, installed, read_project(checkout.folder).build_requires or [])
    recipe.variables |= {"USE_CUDA": str(int(with_cuda)), "CMAKE_GENERATOR": "Ninja"}
    recipe.default(machine.variables, BUILD_TEST="0")
    if machine.variables.get("USE_SYSTEM_LIBS", "").upper() in _ON:
        _add_system_libraries(recipe, checkout, machine)
    else:
        _add_submodules(recipe, checkout, machine)
    recipe.folders["CMAKE_PREFIX_PATH"] = [str(native_prefix(machine))]
    _add_mkl(recipe, checkout, machine)
    if cuda := recipe.toolchain.cuda or recipe.toolchain.cuda_to_install:
        _add_cuda_libraries(recipe, checkout, machine, cuda)
    if machine.facts.os == "windows":
        _add_windows(recipe, checkout, machine)
    if machine.cache is None:
        cache = "sccache" if machine.facts.os == "windows" else "ccache"
        recipe.notes.append(f"with {cache} on PATH, a rebuild after switching branches would be much faster")
    elif "sccache" in os.path.basename(machine.cache):  # Its server stops when idle, as during a long link.
        recipe.default(machine.variables, SCCACHE_IGNORE_SERVER_IO_ERROR="1")
    is_stale = _examine_earlier_build(recipe, checkout, machine)
    backend = checkout.search("pyproject.toml", r"""^build-backend *= *["'](\w+)""")
    if backend == "scikit_build_core" or not (checkout.folder / "setup.py").is_file():
        fresh = ["--config-settings=cmake.args=--fresh"] if is_stale else []
        recipe.steps.append(wheel_step(machine.facts, ".", out, *fresh, folder=checkout.folder))
    else:
        python = machine.facts.python.executable or "python"
        command = [python, "setup.py", "bdist_wheel", "--dist-dir", str(out), *(["--cmake"] if is_stale else [])]
        recipe.steps.append(Step("Building", command, checkout.folder))
    return recipe


def _needs(checkout: Checkout, machine: Machine, with_cuda: bool) -> ToolchainRequirements:
    settings = checkout.pytorch
    stated = checkout.search("cmake/public/cuda.cmake", r'FATAL_ERROR "PyTorch requires CUDA (\d+\.\d+)')
    return ToolchainRequirements(
        name=str(checkout),
        cuda="required" if with_cuda else "unused",
        oldest_cuda=stated or settings.oldest_cuda,
        newest_cuda=settings.newest_cuda,
        best_cuda=settings.best_cuda,
        oldest=settings.oldest,
        tested=settings.tested,
        standard=settings.standard,
        job_gib=4.0 if with_cuda else 2.0,
        uses_torch=False,
    )


def _add_requirements(
    recipe: Recipe, checkout: Checkout, machine: Machine, installed: VisiblePackages, stated: list[str]
) -> None:
    facts = machine.facts
    oldest = checkout.search("CMakeLists.txt", r"cmake_minimum_required\(VERSION (\d+\.\d+)") or "3.18"
    # CMake 4 refuses the old submodules. dataclasses, on any Python since 3.7, would hide the real one.
    asked = [line for line in stated or checkout.pytorch.requires if not line.startswith(("cmake", "dataclasses"))]
    asked += [",".join(filter(None, [f"cmake>={oldest}", checkout.pytorch.cmake])), "ninja"]
    if "from setuptools import distutils" in checkout.read("tools/setup_helpers/cmake.py"):
        asked.append("setuptools<59.6")
    if facts.os == "windows" and checkout.pytorch.windows_setuptools:
        asked.append(f"setuptools{checkout.pytorch.windows_setuptools}")
    if needs_numpy_1(dotted(version_tuple(checkout.version)), facts.os):
        asked = [line for line in asked if line != "numpy"] + require_numpy_1(recipe, checkout, machine, installed)
    wanted, notes = unmet(asked, facts, installed, str(checkout))
    recipe.setup += install_steps(facts, installed, wanted)
    recipe.notes += notes


def _add_submodules(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    if os.path.exists(checkout.folder / ".git"):
        submodules.add_update(recipe, checkout, machine)
    elif empty := empty_submodules(checkout.folder):
        seen = f"{len(empty)} of the submodules are empty, such as {empty[0]}, and this is not a git checkout"
        clone = ["git", "clone", "--recursive", "https://github.com/pytorch/pytorch"]
        is_whole = (checkout.folder / "PKG-INFO").is_file()  # A release's archive leaves out those it can do without.
        fix = Fix("Clone the repository: GitHub's ZIP file has no submodules.", [clone])
        recipe.findings.append(
            finding("warning" if is_whole else "error", "git-submodules-missing", ["build"], seen, fix)
        )


def _add_system_libraries(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    # PyTorch turns this off too, but only after it has chosen to patch protobuf's headers as those of its own copy.
    recipe.variables["BUILD_CUSTOM_PROTOBUF"] = "0"
    values = {**machine.variables, **recipe.variables}
    needed = system_libraries.needed_submodules(
        checkout, lambda switch: (values.get(switch) or "").upper() in _OFF, with_mkl=_uses_mkl(machine)
    )
    if os.path.exists(checkout.folder / ".git"):
        submodules.add_update(recipe, checkout, machine)
    else:
        system_libraries.check_submodules(recipe, checkout, machine, needed)
    system_libraries.check_libraries(recipe, machine, needed)


def _uses_mkl(machine: Machine) -> bool:
    return machine.facts.machine in X86_64 and machine.variables.get("BLAS") in (None, "", "MKL")


def _add_mkl(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    """Find MKL, or add the step that installs it.

    Without it the build succeeds, with slower matrix products, and on Windows without Intel's OpenMP.
    """
    if not _uses_mkl(machine):
        return
    roots = [*named_folders(machine, "MKLROOT", "INTEL_MKL_DIR"), native_prefix(machine)]
    if (root := root_with(roots, "include/mkl.h")) is None:
        root, packages = roots[-1], [f"mkl-{part}{checkout.pytorch.mkl}" for part in ("static", "include")]
        recipe.setup.append(package_step("Installing MKL", machine.facts, packages, optional=True))
    recipe.folders["CMAKE_INCLUDE_PATH"] = [str(root / "include")]
    recipe.folders["LIB" if machine.facts.os == "windows" else "CMAKE_LIBRARY_PATH"] = [str(root / "lib")]


def _add_cuda_libraries(recipe: Recipe, checkout: Checkout, machine: Machine, cuda: Cuda) -> None:
    includes = [Path(cuda.home, "include"), *map(Path, cuda.more_includes), *named_folders(machine, "CPATH")]
    if cuda.home and (lacks := [name for name in _CUDA_HEADERS if root_with(includes, name) is None]):
        recipe.findings.append(
            finding("warning", "cuda-dev-files-missing", ["build"], f"{cuda} lacks {', '.join(lacks)}")
        )
    if cudnn := find_cudnn(machine, cuda):
        recipe.default(
            machine.variables, CUDNN_INCLUDE_DIR=cudnn.include.as_posix(), CUDNN_LIB_DIR=cudnn.library.as_posix()
        )
    elif machine.variables.get("USE_CUDNN") != "0":
        fix = cudnn_fix(machine, cuda, "9" if major_minor(checkout.version) >= LIMITS.cudnn_9_torch else "8")
        fix = replace(fix, text=f"{fix.text} To build without it, set USE_CUDNN=0.")
        recipe.findings.append(missing("there is no cuDNN, so convolutions would be slow", fix, "warning"))
    roots = [
        *named_folders(machine, "MAGMA_HOME"),
        native_prefix(machine),
        *([Path(cuda.home, "magma")] if cuda.home else []),
    ]
    if magma := root_with([*roots, Path("/usr/local/magma"), Path("/usr")], "include/magma.h", "include/magma_v2.h"):
        recipe.variables["MAGMA_HOME"] = magma.as_posix()
    elif machine.variables.get("USE_MAGMA") != "0":
        fix = Fix(f"Install a MAGMA for CUDA {cuda.version}, and set MAGMA_HOME to its folder. Or set USE_MAGMA=0.")
        seen = "there is no MAGMA, so a few linear algebra functions will not run on the GPU"
        recipe.findings.append(missing(seen, replace(fix, commands=conda_install(machine.facts, "magma")), "warning"))
    if checkout.pytorch.needs_nvtx and "third_party/NVTX" not in checkout.read(".gitmodules"):
        _add_nvtx(recipe, machine, cuda)


def _add_nvtx(recipe: Recipe, machine: Machine, cuda: Cuda) -> None:
    """Look for the old NVTX library. Later sources bring the headers that replaced it."""
    if machine.facts.os == "windows":
        usual = program_files(machine) / "NVIDIA Corporation" / "NvToolsExt"
        if root := root_with([*named_folders(machine, "NVTOOLSEXT_PATH"), usual], "lib/x64/nvToolsExt64_1.lib"):
            recipe.variables["NVTOOLSEXT_PATH"] = root.as_posix()
        else:
            fix = Fix('Run the installer of CUDA 11.8, choose Custom, and tick only "Nsight NVTX". CUDA 12 lacks it.')
            recipe.findings.append(missing("there is no NVTX (nvToolsExt64_1.lib)", fix))
    elif cuda.home and not any(
        any(Path(cuda.home).glob(f"{folder}/libnvToolsExt.so*")) for folder in ("lib*", "lib/*-gnu", "targets/*/lib")
    ):
        fix = Fix("Install the toolkit's cuda-nvtx package. CUDA 12.8 is the last to have this library.")
        recipe.findings.append(missing(f"{cuda} has no NVTX (libnvToolsExt.so)", fix, "warning"))


def _add_windows(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    compiler, cuda = recipe.toolchain.compiler, recipe.toolchain.cuda
    if compiler:
        recipe.variables["CMAKE_GENERATOR_TOOLSET_VERSION"] = dotted(major_minor(compiler.version))
    if compiler and cuda:  # These are pasted into CMake's own files, where a backslash is an escape.
        recipe.variables |= {"CUDACXX": Path(cuda.nvcc).as_posix(), "CUDAHOSTCXX": Path(compiler.cxx).as_posix()}
    if libuv := root_with([*named_folders(machine, "LIBUV_ROOT"), native_prefix(machine)], "include/uv.h"):
        recipe.variables["LIBUV_ROOT" if "LIBUV_ROOT" in machine.variables else "libuv_ROOT"] = libuv.as_posix()
        recipe.default(machine.variables, USE_DISTRIBUTED="1")  # An earlier build without libuv had it off.
    elif machine.variables.get("USE_DISTRIBUTED") != "0":
        recipe.variables["USE_DISTRIBUTED"] = "0"
        commands = conda_install(machine.facts, f"libuv{checkout.pytorch.libuv}")
        fix = Fix("Install libuv, from conda-forge or vcpkg, and set libuv_ROOT to its folder.", commands)
        recipe.findings.append(missing("there is no libuv, so torch.distributed is left out", fix, "warning"))


def _examine_earlier_build(recipe: Recipe, checkout: Checkout, machine: Machine) -> bool:
    """Whether CMake has to configure afresh. Left alone, it would keep the earlier choices and ignore today's."""
    text = read_text(checkout.folder / "build" / "CMakeCache.txt")
    cached = dict(re.findall(r"^(\w+):\w+=(.*?)\r?$", text, re.MULTILINE))
    chosen, python = recipe.toolchain, machine.facts.python.executable
    # A default of torchrig's is no reason to undo a choice that the user made then.
    switches = {name: value for name, value in machine.variables.items() if name.startswith(("USE_", "BUILD_"))}
    had_cudnn = os.path.isdir(cached.get("CUDNN_INCLUDE_DIR", "")) and not machine.variables.get("CUDNN_INCLUDE_DIR")
    now = {
        **switches,
        **{name: value for name, value in recipe.variables.items() if name.startswith(("USE_", "BUILD_CUSTOM_"))},
        "BLAS": machine.variables.get("BLAS"),
        "CMAKE_BUILD_TYPE": _build_type(machine),
        "CUDNN_INCLUDE_DIR": None if had_cudnn else recipe.variables.get("CUDNN_INCLUDE_DIR"),
        "TORCH_CUDA_ARCH_LIST": ";".join(chosen.architectures) or None,
        "CUDA_TOOLKIT_ROOT_DIR": chosen.cuda and os.path.realpath(chosen.cuda.home),
        "CMAKE_CXX_COMPILER": chosen.compiler and os.path.realpath(chosen.compiler.cxx),
        **dict.fromkeys(("PYTHON_EXECUTABLE", "Python_EXECUTABLE"), python and os.path.dirname(python)),
    }
    changed = [name for name, value in now.items() if value and name in cached and _differs(name, cached[name], value)]
    if "MAGMA_HOME" in recipe.variables and cached.get("MAGMA_INCLUDE_DIR", "").endswith("NOTFOUND"):
        changed.append("MAGMA_HOME")
    if changed:
        recipe.notes.append(f"build/ was configured with another {', '.join(changed)}; CMake will configure it afresh")
    elif objects := set(_OBJECT.findall(read_text(checkout.folder / "build" / ".ninja_log"))):
        recipe.notes.append(f"resuming the build in build/, where {len(objects)} files have been compiled")
    return bool(changed)


def _build_type(machine: Machine) -> str | None:
    """The one that the user asks for, in any of the ways that PyTorch reads."""
    switches = {"DEBUG": "Debug", "REL_WITH_DEB_INFO": "RelWithDebInfo"}
    asked = (kind for name, kind in switches.items() if machine.variables.get(name, "").upper() in _ON)
    return machine.variables.get("CMAKE_BUILD_TYPE") or next(asked, None)


def _differs(name: str, cached: str, value: str) -> bool:
    if name.startswith(("USE_", "BUILD_")):
        states = {text.upper() in _ON for text in (cached, value) if text.upper() in (*_ON, *_OFF)}
        return len(states) == 2
    if name == "CUDNN_INCLUDE_DIR":  # It is empty, or NOTFOUND, where there was no cuDNN.
        return os.path.realpath(cached) != os.path.realpath(value)
    if name.endswith("_EXECUTABLE"):  # Following the link would leave the environment.
        cached = os.path.dirname(cached)
    elif name not in ("TORCH_CUDA_ARCH_LIST", "BLAS", "CMAKE_BUILD_TYPE"):
        if not os.path.isabs(cached):
            return False
        cached = os.path.realpath(cached)
    return Path(cached) != Path(value)
