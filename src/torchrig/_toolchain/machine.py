"""A machine's toolkits and compilers, as the choice of a toolchain sees them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._compat.tables import version_tuple
from .._facts import Facts, Tool, Toolkit, VisualStudio


@dataclass(frozen=True, kw_only=True)
class Compiler:
    family: str  # gcc, clang or msvc.
    version: str  # For MSVC, that of the toolset, such as 14.39.33519.
    cxx: str
    c: str
    named_by: str | None = None  # The variable that asks for it.
    is_default: bool = False
    studio: VisualStudio | None = None

    @property
    def level(self) -> int:
        """What the limits are stated in: the major version, or for MSVC its _MSC_VER."""
        version = (*version_tuple(self.version), 0, 0)
        return 1900 + version[1] if self.family == "msvc" else version[0]

    def __str__(self) -> str:
        return f"{'MSVC' if self.family == 'msvc' else self.family} {self.version}"


@dataclass(frozen=True, kw_only=True)
class Cuda:
    """A toolkit whose nvcc runs."""

    toolkit: Toolkit
    version: str
    home: str
    nvcc: str
    capabilities: list[str] | None = None  # Those that nvcc lists.
    more_includes: list[str] = field(default_factory=list)  # Where it keeps headers that torch would not look for.
    torch_includes: list[str] = field(default_factory=list)  # torch's copies of the headers that it lacks.
    more_libraries: list[str] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)  # Headers of CUDA's libraries.
    runtime_to_link: str | None = None  # A wheel's libcudart.so.N, to which a link elsewhere must lead the linker.

    def __str__(self) -> str:
        return f"CUDA {self.version} at {self.home}" if self.home else f"CUDA {self.version}"


@dataclass(frozen=True, kw_only=True)
class TorchRules:
    """What this torch's own cpp_extension.py accepts. Whatever it does not say is left to the tables."""

    capabilities: list[str] | None = None
    newest: dict[tuple[str, str], int] = field(default_factory=dict)  # By compiler family and CUDA version.
    standard: int | None = None
    uses_caches: bool = False  # It puts ccache or sccache before the compilers by itself.
    needs_old_setuptools: bool = False  # It imports what setuptools 70 removed.


@dataclass(frozen=True, kw_only=True)
class Machine:
    facts: Facts
    variables: Mapping[str, str]
    compilers: list[Compiler]
    toolkits: list[Cuda]
    torch_rules: TorchRules = TorchRules()
    cores: int = 1
    has_avx2: bool = False  # With FMA.
    free_gib: float = 0.0
    cache: str | None = None  # The path of ccache or sccache.


def machine_of(facts: Facts) -> Machine:
    """Collect the toolkits and compilers that the facts name. A build's own survey finds more."""
    tools = (facts.tools.get(role) for role in ("nvcc-host", "c", "c++"))
    return Machine(
        facts=facts,
        variables=facts.variables or {},
        compilers=[*filter(None, map(compiler_of, tools)), *installed_toolsets(facts)],
        toolkits=[cuda_of(toolkit) for toolkit in facts.toolkits or [] if toolkit.version],
    )


def cuda_of(toolkit: Toolkit) -> Cuda:
    return Cuda(toolkit=toolkit, version=toolkit.version or "", home=toolkit.path or "", nvcc="")


def compiler_of(tool: Tool | None) -> Compiler | None:
    if not (tool and tool.family and tool.version):
        return None
    return Compiler(family=tool.family, version=tool.version, cxx=tool.path or "", c=tool.path or "")


def installed_toolsets(facts: Facts) -> list[Compiler]:
    """List every MSVC of every Visual Studio."""
    found = []
    for studio in facts.visual_studios or []:
        for toolset in studio.toolsets:
            cl = rf"{studio.path}\VC\Tools\MSVC\{toolset}\bin\Hostx64\x64\cl.exe"
            is_default = toolset == studio.default_toolset
            found.append(Compiler(family="msvc", version=toolset, cxx=cl, c=cl, is_default=is_default, studio=studio))
    return found
