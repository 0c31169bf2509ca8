"""What is known about a machine and an interpreter. Probes fill it in; rules and the planner only read it.

Absent, failed and not checked are different facts. Unless a field says otherwise, None means not checked.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One NVIDIA GPU."""

    name: str
    capability: str | None = None  # Such as "8.9".
    memory_mib: int | None = None


@dataclass(frozen=True, kw_only=True)
class Driver:
    """The NVIDIA driver."""

    state: Literal["loaded", "absent", "failed", "not-checked"] = "not-checked"
    version: str | None = None
    cuda: str | None = None  # The CUDA version that it came with. Wheels of any later minor version run too.
    error: str | None = None
    source: str | None = None
    # Whether the PCI bus has an NVIDIA GPU, which can be seen without a driver.
    hardware: bool | None = None
    # The driver answers, but its CUDA library is missing: nvidia-smi then prints "CUDA Version: N/A".
    lacks_cuda: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Python:
    """The target interpreter."""

    version: str | None = None
    executable: str | None = None
    chosen_by: str | None = None
    kind: Literal["venv", "conda", "embedded", "system"] | None = None
    prefix: str | None = None
    base_prefix: str | None = None  # For a virtual environment, that of the Python it was made from.
    bits: int | None = None
    has_pip: bool | None = None
    externally_managed: bool | None = None  # The system owns its packages, and pip refuses to change them.
    is_private: bool | None = None  # Nobody chose it, and pipx or uv made it for torchrig alone.
    include_dir: str | None = None
    has_headers: bool | None = None
    has_import_library: bool | None = None  # libs\pythonXY.lib, on Windows.
    encoding: str | None = None  # The codec of open() by default, such as "gbk". It is "utf-8" in UTF-8 mode.
    markers: dict[str, str] = field(default_factory=dict)  # Its values for the markers of requirements.
    package_folders: list[str] = field(default_factory=list)  # Those on its path that hold packages, in order.


@dataclass(frozen=True, kw_only=True)
class KnownError:
    """An error that the catalogue of causes recognises."""

    id: str
    evidence: str


@dataclass(frozen=True, kw_only=True)
class Import:
    """What happened when a child process imported a package."""

    state: Literal["ok", "error", "crashed", "timed-out"]
    ending: str | None = None
    output: str = ""
    # Only in saved facts: what `output` showed before it was masked, the likeliest first.
    causes: list[KnownError] | None = None


@dataclass(frozen=True, kw_only=True)
class Package:
    """An installed package that torchrig knows."""

    version: str
    location: str | None = None
    requires: dict[str, str] = field(default_factory=dict)  # Its pins of the other packages that torchrig knows.
    installer: str | None = None
    python_tag: str | None = None  # Such as "3.11", if it was compiled for that Python alone.
    built_for_torch: str | None = None  # From its build tag. It ends in "+" if later releases work too.
    built_for_cuda: str | None = None  # "12", "12.4", or "cpu" if it was built without CUDA.
    missing_symbols: list[str] | None = None  # What its binaries need from torch, and this torch lacks.
    cuda_builds: list[str] | None = None  # The versions of CUDA that it has a library for, where it has several.
    is_overwritten: bool | None = None  # Another distribution has put its own binary in place of this one's.


@dataclass(frozen=True, kw_only=True)
class Pin:
    """What an installed package, or the lock of the project, asks of a package that torchrig knows."""

    name: str
    specifier: str
    by: str  # The package, or the file name of the lock.
    is_lock: bool = False


@dataclass(frozen=True, kw_only=True)
class Torch:
    """The torch that the interpreter would import."""

    version: str
    backend: Literal["cpu", "cuda", "rocm", "xpu", "unknown"]
    variant: str | None = None  # Such as "cu124" or "cpu".
    cuda: str | None = None
    location: str | None = None
    # Such as "sm_86" and "compute_90". From the `build` itself, or else from torchrig's `table` of official wheels.
    architectures: list[str] | None = None
    architectures_source: Literal["build", "table", "unconfirmed-table"] | None = None
    cuda_available: bool | None = None
    device_count: int | None = None
    # Whether its libraries have an RPATH, which beats LD_LIBRARY_PATH. Checked only where that could matter.
    pins_its_libraries: bool | None = None
    # Inductor's templates that this torch opens in the locale's encoding, and that are not valid in it.
    undecodable_templates: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A compiler or a build tool."""

    state: Literal["found", "absent", "failed"]
    command: str  # What was looked for.
    path: str | None = None
    version: str | None = None
    family: str | None = None  # For a compiler: gcc, clang or msvc.


@dataclass(frozen=True, kw_only=True)
class VisualStudio:
    """One installation of Visual Studio, or of its Build Tools."""

    name: str
    version: str
    path: str
    toolsets: list[str]  # Such as "14.44.35207". Empty without the C++ workload.
    default_toolset: str | None = None


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """One CUDA toolkit."""

    version: str | None
    path: str | None = None
    selected_by: list[str] = field(default_factory=list)  # CUDA_HOME, CUDA_PATH, PATH, link or default.
    has_headers: bool | None = None
    # Its libcudart.so.N, where no libcudart.so leads to it, as in the wheels on PyPI.
    unlinked_runtime: str | None = None
    is_rootless: bool = False  # NVIDIA's wheels, or what torchrig has fetched: a compiler, and not a whole toolkit.
    # The limits in its own header: the newest gcc and clang, and the first and last _MSC_VER.
    gcc: int | None = None
    clang: int | None = None
    msvc: list[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Library:
    """One copy of a shared library that matters: cuDNN, a CUDA library, zlib, or an OpenMP or C++ runtime."""

    name: str
    path: str
    # torch (its own), environment, python (beside the executable), system, or the variable that leads to it.
    found_in: str
    version: str | None = None


@dataclass(frozen=True, kw_only=True)
class Windows:
    """Windows' SDKs and settings."""

    sdks: list[str]
    long_paths: bool
    encoding: str | None = None


@dataclass(frozen=True, kw_only=True)
class Editor:
    """An interpreter that the IDE of the project in the current folder is set to."""

    name: str  # vscode or pycharm.
    file: str  # Where it says so.
    python: str
    exists: bool
    is_the_terminals: bool


@dataclass(frozen=True, kw_only=True)
class EditorVariables:
    """The variables that one of the IDE's files sets for the programs that it starts."""

    name: str  # vscode or pycharm.
    file: str
    variables: dict[str, str]  # Those that bear on the stack, and no others.
    dangling: list[str] = field(default_factory=list)  # Those that name a path that does not exist.


@dataclass(frozen=True, kw_only=True)
class FailedProbe:
    """Something that could not be read. The facts that it would have given stay not checked."""

    subject: str  # Such as "the GPUs".
    error: str


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that is known."""

    os: str | None = None  # linux, windows or darwin.
    machine: str | None = None
    distribution: str | None = None  # On Linux: its id, then the ids that it is like.
    python: Python = Python()
    driver: Driver = Driver()
    gpus: list[Gpu] = field(default_factory=list)
    torch: Torch | None = None  # None if it is absent, or if `packages` is None too.
    packages: dict[str, Package] | None = None
    pins: list[Pin] = field(default_factory=list)
    stale_in_conda: list[str] = field(default_factory=list)  # conda lists them, but pip has replaced or removed them.
    modules: dict[str, str] | None = None  # Where each importable module of interest would be loaded from.
    imports: dict[str, Import] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)  # By role: c, c++, nvcc-host, clang, cmake and ninja.
    visual_studios: list[VisualStudio] | None = None
    windows: Windows | None = None
    wsl: bool | None = None
    container: bool | None = None
    shared_memory_mib: int | None = None  # The size of /dev/shm.
    jetson: bool | None = None  # Its GPU is on no PCI bus, and its driver and CUDA come with JetPack.
    other_gpus: list[Literal["amd", "intel"]] | None = None  # The makers of the GPUs that are not NVIDIA's.
    glibc: str | None = None
    toolkits: list[Toolkit] | None = None
    libraries: list[Library] | None = None
    loaded_libraries: list[str] | None = None  # The paths of those that importing torch loaded. Linux only.
    linker_finds_libcuda: bool | None = None
    variables: dict[str, str] | None = None  # Those that bear on the stack, and no others.
    dangling_variables: list[str] = field(default_factory=list)  # Those that name a path that does not exist.
    local_modules: dict[str, str] = field(default_factory=dict)  # What the current folder holds in a module's place.
    other_torch_python: str | None = None  # Where torch is missing: another interpreter at hand that has one.
    unused_venv_name: str | None = None  # A name that nothing in the current folder has, for a new environment.
    cann: str | None = None  # The version of Huawei's toolkit, for torch_npu.
    messages: list[str] = field(default_factory=list)  # Error lines in a pasted report.
    interrupted_setup: bool | None = None  # torchrig was stopped while it exchanged files.
    editors: list[Editor] = field(default_factory=list)
    editor_variables: list[EditorVariables] = field(default_factory=list)
    failed_probes: list[FailedProbe] = field(default_factory=list)
