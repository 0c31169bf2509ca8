"""The recipe for TensorFlow: configure.py with every answer given, then Bazel."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from ..._causes.findings import finding
from ..._compat import cuda as cuda_tables
from ..._compat.limits import LIMITS
from ..._compat.tables import dotted, major_minor, version_tuple
from ..._findings import Fix
from ..._toolchain.capabilities import capability, gpu_capabilities, parse_list
from ..._toolchain.machine import Cuda, Machine
from ..._toolchain.needs import ToolchainRequirements, driver_runs
from ..._toolchain.system_packages import BUILD_TOOLS, system_install
from ..problems import missing, unsupported
from ..recipe import BuildOptions, Recipe
from ..requirements import VisiblePackages, install_steps, unmet
from ..script import Step
from ..toolchain.choose import Toolchain, choose_toolchain
from . import bazel
from .checkout import Checkout, check_python, check_room, note_cpu_build, require_numpy_1, wants_cuda
from .libraries import cudnn_fix, find_cudnn, named_folders, program_files, root_with

ANSWERS_FILE = ".tf_configure.bazelrc"
_PACKAGE = "tensorflow/tools/pip_package"
_LISTS = ("HERMETIC_CUDA_COMPUTE_CAPABILITIES", "TF_CUDA_COMPUTE_CAPABILITIES", "TORCH_CUDA_ARCH_LIST")
_OLDER_PATHS = ("CUDA_TOOLKIT_PATH", "CUDNN_INSTALL_PATH")
_NOT_FOR_BAZEL = (
    *("TORCH_CUDA_ARCH_LIST", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CUDACXX", "CUDAHOSTCXX", "PYTORCH_NVCC"),
    *(f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA")),
)
# configure.py's own default, and the same with AVX2.
_OPTIMISE = {"windows": ("/arch:AVX", "/arch:AVX2"), "linux": ("-Wno-sign-compare", "-Wno-sign-compare -mavx2 -mfma")}
_COPY_NEWEST = (
    "import glob, os, shutil, sys; wheel = max(glob.glob(sys.argv[1]), key=os.path.getmtime); "
    "os.makedirs(sys.argv[2], exist_ok=True); "
    "shutil.copyfile(wheel, os.path.join(sys.argv[2], os.path.basename(wheel)))"
)


def tensorflow_recipe(
    checkout: Checkout, machine: Machine, installed: VisiblePackages, options: BuildOptions, out: Path
) -> Recipe:
    facts, on_windows = machine.facts, machine.facts.os == "windows"
    with_cuda = wants_cuda(machine, options, "TF_NEED_CUDA", *_LISTS[:2])
    if on_windows and with_cuda and not checkout.tensorflow.windows_gpu:
        seen = f"native Windows GPU builds of TensorFlow end with 2.10, and this is {checkout.version}"
        fix = Fix("Add --cpu for a CPU build. For the GPU, build under WSL2, or check out v2.10.1.")
        refusal = Toolchain(compiler=None, findings=[unsupported(seen, fix)])
        return Recipe(
            title=str(checkout), needs=ToolchainRequirements(cuda="unused", uses_torch=False), toolchain=refusal
        )
    targets = next(filter(None, (parse_list(machine.variables.get(name, "")) for name in _LISTS)), [])
    needs = _needs(checkout, machine, with_cuda)
    asked = {name: value for name, value in machine.variables.items() if name != _LISTS[-1]}
    asked |= {_LISTS[-1]: ";".join(targets)} if targets and needs.cuda == "required" else {}
    toolchain = choose_toolchain(replace(machine, variables=asked), needs)
    if on_windows and "msvc" in needs.newest:
        toolchain = _with_visual_studio_2019(toolchain)
    recipe = Recipe(title=str(checkout), needs=needs, toolchain=toolchain, with_cuda=with_cuda)
    if on_windows and not checkout.tensorflow.windows_gpu:
        recipe.notes.append("native Windows GPU builds of TensorFlow end with 2.10, so this is a CPU build")
    else:
        note_cpu_build(recipe, machine, options, "TF_NEED_CUDA")
    recipe.variables |= dict.fromkeys(_NOT_FOR_BAZEL)
    _check_source(recipe, checkout, machine)
    _add_requirements(recipe, checkout, machine, installed)
    program = bazel.add_bazel(recipe, checkout, machine)
    bazel.add_proxy(recipe, machine)
    _add_answers(recipe, machine, installed)
    flags = ["--config=opt", f"--jobs={toolchain.jobs}", "--curses=no", "--color=no", "--verbose_failures"]
    if on_windows:
        flags += _add_windows_compiler(recipe, checkout, machine)
    else:
        _add_linux_compiler(recipe, checkout, machine)
    if with_cuda and _downloads_cuda(checkout):
        flags += _add_downloaded_cuda(recipe, checkout, machine, targets)
    elif cuda := toolchain.cuda or toolchain.cuda_to_install:
        flags += _add_local_cuda(recipe, checkout, machine, cuda)
    if on_windows:
        bazel.add_windows(recipe, checkout, machine)
    if checkout.tensorflow.own_python:  # Bazel downloads this Python, and builds the wheel for it.
        names = ("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION")
        recipe.variables |= dict.fromkeys(names, dotted(major_minor(facts.python.version)))
        flags += [f"--repo_env={name}={recipe.variables[name]}" for name in names]
    python = facts.python.executable or "python"
    recipe.steps.append(Step("Configuring", [python, "configure.py"], checkout.folder))
    _add_target(recipe, checkout, machine, installed, [program, "build", *flags], out)
    return recipe


def _downloads_cuda(checkout: Checkout) -> bool:
    configure = checkout.read("configure.py")
    return "HERMETIC_CUDA" in configure or (checkout.tensorflow.own_cuda and "TF_CUDA_PATHS" not in configure)


def _downloads_compiler(checkout: Checkout, machine: Machine) -> bool:
    stated = checkout.search(".bazelrc", r"^(?:common|build)(?::linux)? .*USE_HERMETIC_CC_TOOLCHAIN=(\d)")
    return machine.facts.os == "linux" and (stated == "1" if stated else checkout.tensorflow.own_compiler)


def _needs(checkout: Checkout, machine: Machine, with_cuda: bool) -> ToolchainRequirements:
    settings, is_local = checkout.tensorflow, with_cuda and not _downloads_cuda(checkout)
    # A local nvcc is paired with gcc. The CUDA that Bazel downloads is compiled by clang.
    unix = ("gcc",) if is_local else ("clang",) if with_cuda else ("clang", "gcc")
    tested = {"clang": settings.clang} if settings.clang else {"gcc": 9}
    if _downloads_compiler(checkout, machine):
        tested = {}
    return ToolchainRequirements(
        name=str(checkout),
        cuda="required" if is_local else "unused",
        oldest_cuda=dotted(version_tuple(settings.cuda)[:1]),
        newest_cuda=dotted(version_tuple(settings.cuda)[:1]),
        best_cuda=settings.cuda,
        oldest={"gcc": settings.oldest_gcc, "msvc": settings.oldest_msvc},
        newest={"msvc": settings.tested_msvc} if settings.windows_gpu else {},
        tested=tested if settings.windows_clang else tested | {"msvc": settings.tested_msvc},
        families=("msvc", *(unix if settings.clang else reversed(unix))),
        standard=settings.standard,
        job_gib=3.0,
        uses_torch=False,
    )


def _with_visual_studio_2019(toolchain: Toolchain) -> Toolchain:
    """Advise Visual Studio 2019 itself: old releases of Bazel would not find its toolset inside a later one."""
    command = [word.replace("2022", "2019") for word in BUILD_TOOLS]
    fix = Fix("Install the Visual Studio 2019 Build Tools. They can stand beside later ones.", [command])
    causes = ("msvc-not-found", "host-compiler-too-new", "host-compiler-too-old")
    findings = [replace(found, fix=fix) if found.id in causes else found for found in toolchain.findings]
    return replace(toolchain, findings=findings)


def _check_source(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    locks = (re.search(r"_(\d+)_(\d+)\.txt", path.name) for path in checkout.folder.glob("requirements_lock_*.txt"))
    pythons = (
        sorted((".".join(match.groups()) for match in locks if match), key=version_tuple) or checkout.tensorflow.python
    )
    check_python(recipe, checkout, machine, pythons[0], None if pythons[-1] == "3.999" else pythons[-1])
    check_room(recipe, checkout, machine, is_resumed=(checkout.folder / "bazel-bin").exists())
    if re.search(r"[^!-~]", str(checkout.folder)):
        seen = f"{checkout.folder} has a space or a character beyond ASCII, which Bazel's rules often fail on"
        recipe.findings.append(unsupported(seen, Fix("Move the checkout to a plain, short path."), "warning"))
    is_named = "bazel-tensorflow/" in checkout.read(f"{_PACKAGE}/build_pip_package.sh")  # Bazel names that link.
    if is_named and machine.facts.os == "windows" and checkout.folder.name.lower() != "tensorflow":
        seen = f"on Windows, the last step of {checkout}'s build expects the checkout to be named tensorflow"
        recipe.findings.append(unsupported(seen, Fix("Rename the folder."), "warning"))


def _add_requirements(recipe: Recipe, checkout: Checkout, machine: Machine, installed: VisiblePackages) -> None:
    asked = []
    if not checkout.tensorflow.own_python:
        asked = require_numpy_1(recipe, checkout, machine, installed)
        asked += ["opt-einsum", "packaging", "requests", "setuptools", "six", "wheel"]
        asked += ["keras-preprocessing"] if checkout.tensorflow.needs_keras_preprocessing else []
    packers = "".join(checkout.read(f"{_PACKAGE}/build_pip_package.{kind}") for kind in ("sh", "py"))
    if machine.facts.os == "linux" and "patchelf" in packers and not bazel.find_program(machine, "patchelf"):
        asked.append("patchelf")
    wanted, _ = unmet(asked, machine.facts, installed, str(checkout))
    recipe.setup += install_steps(machine.facts, installed, wanted)


def _add_answers(recipe: Recipe, machine: Machine, installed: VisiblePackages) -> None:
    """Set the variables that answer configure.py's questions.

    With these set, configure.py asks only for optional folders, and takes the end of its input for none.
    """
    recipe.variables |= {
        "PYTHON_BIN_PATH": Path(machine.facts.python.executable or "python").as_posix(),
        "PYTHON_LIB_PATH": Path(installed.site).as_posix(),
        "TF_NEED_CUDA": str(int(recipe.with_cuda)),
        "TF_DOWNLOAD_CLANG": "0",
        "TF_SET_ANDROID_WORKSPACE": "0",
        "TF_CONFIGURE_IOS": "0",
    }
    usual, avx2 = _OPTIMISE["windows" if machine.facts.os == "windows" else "linux"]
    flags = avx2 if machine.has_avx2 else usual
    recipe.default(machine.variables, TF_NEED_ROCM="0", TF_NEED_TENSORRT="0", CC_OPT_FLAGS=flags)
    if machine.has_avx2 and not machine.variables.get("CC_OPT_FLAGS"):
        recipe.notes.append(f"the wheel will need a CPU with AVX2, like this one; for older ones, CC_OPT_FLAGS={usual}")


def _add_linux_compiler(recipe: Recipe, checkout: Checkout, machine: Machine) -> None:
    if (compiler := recipe.toolchain.compiler) is None:
        return
    is_clang, tested = compiler.family == "clang", checkout.tensorflow.clang
    recipe.variables |= {"TF_NEED_CLANG": str(int(is_clang)), "TF_CUDA_CLANG": str(int(is_clang and recipe.with_cuda))}
    paths = (
        ("GCC_HOST_COMPILER_PATH", "CLANG_CUDA_COMPILER_PATH") if recipe.with_cuda else (None, "CLANG_COMPILER_PATH")
    )
    if name := paths[is_clang]:
        recipe.variables[name] = compiler.c
    if _downloads_compiler(checkout, machine):
        recipe.notes.append(
            f"Bazel downloads its own clang and compiles with that; {compiler} only answers configure.py"
        )
        return
    if tested and not recipe.toolchain.cuda and (not is_clang or compiler.level < tested):
        fix = Fix(
            f"Install clang {tested}.", system_install(machine.facts, apt=f"clang-{tested}", dnf=f"clang{tested}")
        )
        seen = f"{checkout} is tested with clang {tested}, and may not compile with {compiler}"
        recipe.findings.append(missing(seen, fix, "warning"))
    beside = Path(os.path.realpath(compiler.c)).parent
    needs_lld = is_clang and recipe.with_cuda and "-fuse-ld=lld" in checkout.read(".bazelrc")
    if needs_lld and not bazel.find_program(machine, "ld.lld", beside):
        fix = Fix("Install it.", system_install(machine.facts, apt=f"lld-{compiler.level}", dnf="lld", pacman="lld"))
        recipe.findings.append(missing("clang's linker, lld, cannot be found", fix))


def _add_windows_compiler(recipe: Recipe, checkout: Checkout, machine: Machine) -> list[str]:
    """Choose MSVC or clang-cl, and return Bazel's flags for it.

    Bazel does not pass CL on, so /utf-8 has to be a flag.
    """
    flags, tested = ["--copt=/utf-8", "--host_copt=/utf-8"], checkout.tensorflow.windows_clang
    recipe.default(machine.variables, TF_OVERRIDE_EIGEN_STRONG_INLINE="1")
    recipe.variables |= {"TF_NEED_CLANG": str(int(bool(tested))), "TF_CUDA_CLANG": "0"}
    if not tested:
        return flags
    usual = program_files(machine) / "LLVM"
    on_path = [folder.parent for folder in named_folders(machine, "PATH")]
    llvm = root_with([*named_folders(machine, "BAZEL_LLVM"), usual, *on_path], "bin/clang-cl.exe")
    if llvm is None:
        fix = Fix(f"Install LLVM; {checkout} is tested with {tested}.", [["winget", "install", "--id", "LLVM.LLVM"]])
        recipe.findings.append(missing(f"clang-cl cannot be found, and {checkout} is built with it", fix))
    llvm = llvm or usual
    recipe.variables |= {"BAZEL_LLVM": llvm.as_posix(), "CLANG_COMPILER_PATH": (llvm / "bin/clang.exe").as_posix()}
    recipe.folders["PATH"] = [str(llvm / "bin")]
    return ["--config=win_clang", *flags]


def _add_local_cuda(recipe: Recipe, checkout: Checkout, machine: Machine, cuda: Cuda) -> list[str]:
    tested = checkout.tensorflow.cudnn
    cudnn, roots = find_cudnn(machine, cuda, version_tuple(tested)[0]), [Path(cuda.home)] if cuda.home else []
    if cudnn is None:
        recipe.findings.append(missing("cuDNN's headers and library cannot be found", cudnn_fix(machine, cuda, tested)))
    else:
        roots.append(cudnn.root)
        recipe.variables["TF_CUDNN_VERSION"] = dotted(version_tuple(cudnn.version)[:1])
        if version_tuple(cudnn.version)[:1] != version_tuple(tested)[:1]:
            seen = f"{checkout} is tested with cuDNN {tested}, and {cudnn.root} has {cudnn.version}"
            recipe.findings.append(unsupported(seen, cudnn_fix(machine, cuda, tested), "warning"))
    # The user's list may also lead to TensorRT or NCCL. Another toolkit in it could be taken for the chosen one.
    more = [folder for folder in named_folders(machine, "TF_CUDA_PATHS") if not any(folder.glob("bin/nvcc*"))]
    recipe.variables |= {
        "TF_CUDA_VERSION": cuda.version,
        "TF_CUDA_PATHS": ",".join(dict.fromkeys(folder.as_posix() for folder in [*roots, *more])),
        "TF_CUDA_COMPUTE_CAPABILITIES": ",".join(dict.fromkeys(map(capability, recipe.toolchain.architectures))),
    }
    for name in _OLDER_PATHS:
        recipe.variables[name] = None
        if (given := machine.variables.get(name)) and Path(given) not in roots:
            recipe.notes.append(f"{name} was {given}, which would win over TF_CUDA_PATHS; leaving it out")
    if machine.facts.os != "windows":
        return ["--config=cuda"]
    programs = [root / "bin" for root in roots]
    recipe.folders["PATH"] = [*map(str, programs), str(Path(cuda.home, "extras", "CUPTI", "lib64"))]
    needs_zlib = cudnn is not None and LIMITS.cudnn_zlib_from <= major_minor(cudnn.version) < LIMITS.cudnn_zlib_before
    if needs_zlib and root_with([*programs, *named_folders(machine, "PATH")], "zlibwapi.dll") is None:
        seen = "this cuDNN loads zlibwapi.dll, which is neither beside it nor on PATH"
        recipe.findings.append(finding("warning", "cudnn-zlib-missing", ["run"], seen))
    return ["--config=cuda", "--define=no_tensorflow_py_deps=true"]


def _add_downloaded_cuda(recipe: Recipe, checkout: Checkout, machine: Machine, targets: list[str]) -> list[str]:
    stated = checkout.search(".bazelrc", r'HERMETIC_CUDA_VERSION="?(\d+\.\d+[\d.]*)')
    version = machine.variables.get("HERMETIC_CUDA_VERSION") or stated or checkout.tensorflow.cuda
    newest = (cuda_tables.targets(version) or ((), (999,)))[1]
    if not (wanted := list(map(capability, targets)) or gpu_capabilities(machine.facts)):
        wanted = ["7.5", "8.0", "8.9", "9.0"]
        recipe.notes.append(f"there is no GPU to compile for, so the usual ones are taken; {_LISTS[0]} names others")
    if beyond := [gpu for gpu in wanted if version_tuple(gpu) > newest]:
        recipe.notes.append(f"CUDA {version} cannot compile for {beyond[0]}; that GPU's driver will, at each first use")
    entries = sorted({min(version_tuple(gpu), newest) for gpu in wanted})
    # The last is also kept as PTX, for later GPUs.
    names = [f"{'compute' if entry == entries[-1] else 'sm'}_{entry[0]}{entry[1]}" for entry in entries]
    recipe.variables[_LISTS[0]] = ",".join(names)
    recipe.toolchain = replace(recipe.toolchain, architectures=list(map(dotted, entries)))
    if not driver_runs(machine, version):
        seen = f"the wheel will need CUDA {version}, which driver {machine.facts.driver.version} cannot run"
        recipe.findings.append(finding("warning", "driver-too-old", ["run"], seen))
    # .bazelrc's own list, in its cuda_clang section, would win over the one that configure.py writes.
    return ["--config=cuda", "--config=cuda_wheel", f"--repo_env={_LISTS[0]}={','.join(names)}"]


def _add_target(
    recipe: Recipe, checkout: Checkout, machine: Machine, installed: VisiblePackages, command: list[str], out: Path
) -> None:
    stated = (
        name for name in ("wheel", "build_pip_package") if f'name = "{name}"' in checkout.read(f"{_PACKAGE}/BUILD")
    )
    target, built = next(stated, checkout.tensorflow.target), checkout.folder / "bazel-bin" / _PACKAGE
    python, house = machine.facts.python.executable or "python", f"bazel-bin/{_PACKAGE}/wheel_house"
    packing = []
    if target == "wheel":
        # Both names own the same files, so the one that is installed is the one to replace.
        name = "tensorflow" if recipe.with_cuda or "tensorflow" in installed.versions else "tensorflow_cpu"
        command.append(f"--repo_env=WHEEL_NAME={machine.variables.get('WHEEL_NAME') or name}")
        if checkout.tensorflow.pywrap:
            command.append("--repo_env=USE_PYWRAP_RULES=1")
    else:  # That script does not quote the folder that it is given, so it is never given the user's.
        packing.append(Step("Packing the wheel", [str(built / target), house], checkout.folder))
    collect = [python, "-I", "-c", _COPY_NEWEST, f"{house}/*.whl", str(out)]
    recipe.steps.append(Step("Building", [*command, f"//{_PACKAGE}:{target}"], checkout.folder))
    recipe.steps += [*packing, Step("Collecting the wheel", collect, checkout.folder)]
