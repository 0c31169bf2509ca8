"""Is torch there, and is it the right build for these GPUs?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._causes.findings import finding
from ..._compat import cuda
from ..._compat.limits import LIMITS
from ..._compat.names import X86_64
from ..._compat.other_machines import other_machine
from ..._compat.tables import dotted, major_minor
from ..._compat.visibility import visible_gpus
from ..._facts import Facts, Gpu, Torch
from ..._findings import GOALS, Finding, Fix, Severity
from ..._interpreter import OUR_OWN
from ..._plan.choice import TorchVariant
from ..fixes import fitting_torch
from ..harm import usual_torch
from .triton import is_inside


def setup_interrupted(facts: Facts) -> Iterator[Finding]:
    if facts.interrupted_setup:
        target = ["--python", facts.python.executable] if facts.python.executable else []
        fix = Fix("Finish it before anything else. That needs no download.", [["torchrig", "doctor", "--fix", *target]])
        yield finding("error", "setup-interrupted", GOALS, "some of its old and new files are out of place", fix)


def torch_missing(facts: Facts) -> Iterator[Finding]:
    if facts.torch is not None or facts.modules is None:
        return
    fix = fitting_torch(facts, otherwise="Use another Python, or update the driver.")
    if facts.python.is_private:
        text = "No environment is active, so this is torchrig's private one. Name yours with --python, or make one."
        fix = Fix(text, [["torchrig", "setup", facts.unused_venv_name or ".venv"]])
    if not facts.gpus and (facts.driver.hardware or facts.driver.state == "failed"):
        if other_machine(facts) is None:
            fix = Fix("Get the NVIDIA driver working first, then run doctor again: the right build depends on it.")
    elif facts.failed_probes and facts.driver.state == "not-checked":
        fix = Fix("The right build depends on the GPU, which was not read. Name it to `torchrig plan --gpu`.")
    yield finding("error", "torch-missing", GOALS, f"{facts.python.executable or 'this Python'} has no torch", fix)


def wrong_environment(facts: Facts) -> Iterator[Finding]:
    if facts.torch is None and facts.other_torch_python:
        seen = f"this interpreter has no torch, but {facts.other_torch_python} has"
        fix = Fix("If that is the one you meant, run your program with it, and select it in your editor.")
        yield finding("warning", "wrong-python-environment", GOALS, seen, fix)


def ide_uses_another_python(facts: Facts) -> Iterator[Finding]:
    for name, title in (("pycharm", "PyCharm"), ("vscode", "VS Code")):
        astray = (editor for editor in facts.editors if editor.name == name and not editor.is_the_terminals)
        if editor := next(astray, None):
            python, gone = facts.python.executable, "" if editor.exists else ", which does not exist"
            seen = f"{editor.file} sets {title} to {editor.python}{gone}, but this Python is {python or 'another'}"
            command = ["torchrig", "ide", name, *(["--python", python] if python else [])]
            fix = Fix(
                "Activate the IDE's environment here. Or, if this one is right, bind the project to it.", [command]
            )
            if facts.python.chosen_by == OUR_OWN and editor.exists:  # Nobody chose this one, so it is not offered.
                text = "No environment is active here. Activate the IDE's before you install anything, or examine it:"
                fix = Fix(text, [["torchrig", "doctor", "--python", editor.python]])
            yield finding("warning", "ide-interpreter-mismatch", [], seen, fix)


def torch_shadowed(facts: Facts) -> Iterator[Finding]:
    local, package = facts.local_modules.get("torch"), (facts.packages or {}).get("torch")
    if local and local.endswith(".py"):
        fix = Fix("Work in another folder, or rename that one.")
        yield finding("error", "torch-source-shadowing", GOALS, f"in this folder, `import torch` finds {local}", fix)
    elif facts.torch and package and facts.torch.backend == "unknown" and not is_inside(facts.torch.location, package):
        seen = f"`import torch` finds {facts.torch.location}, not the package in {package.location}"
        yield finding("error", "torch-source-shadowing", GOALS, seen, Fix("Take that folder out of PYTHONPATH."))


def built_for_another_python(facts: Facts) -> Iterator[Finding]:
    for name, package in (facts.packages or {}).items():
        if (
            package.python_tag
            and facts.python.version
            and major_minor(package.python_tag) != major_minor(facts.python.version)
        ):
            seen = f"{name} in {package.location} is built for Python {package.python_tag}, not {facts.python.version}"
            fix = Fix("Make a new environment for this Python. Do not share site-packages through PYTHONPATH.")
            yield finding("error", "wheel-platform-mismatch", GOALS, seen, fix)
            return


def torch_cpu_build(facts: Facts) -> Iterator[Finding]:
    if facts.torch and facts.torch.backend == "cpu" and facts.gpus:
        seen = f"torch {facts.torch.version} was built without CUDA, on a machine with {facts.gpus[0].name}"
        fix = fitting_torch(facts, otherwise="Stay on the CPU, or update the driver or the GPU.")
        if facts.machine not in X86_64:
            fix = Fix(f"Install a CUDA build for {facts.machine} from PyTorch's index.")
        elif not all(gpu.capability for gpu in facts.gpus):
            fix = Fix("Install a CUDA build. Run doctor on that machine to learn which one suits its GPU.")
        yield finding("error", "torch-cpu-build", GOALS, seen, fix)


def gpu_arch_unsupported(facts: Facts) -> Iterator[Finding]:
    torch = facts.torch
    if torch is None or torch.backend != "cuda":
        return
    orders = [visible_gpus(facts, fastest_first=guess) for guess in (False, True)]
    by_bus, by_speed = (_gpus_without_code(torch, visible or facts.gpus) for visible in orders)
    lacking = by_bus or by_speed
    spares_some = len(lacking) < len(facts.gpus)
    if not lacking or (orders[0] is None and spares_some):  # The others may be the ones chosen.
        return
    names = dict.fromkeys(f"{gpu.name} (compute capability {gpu.capability})" for gpu in lacking)
    seen = f"torch {torch.version} has no machine code for {' or '.join(names)}"
    if torch.architectures_source in ("build", "table"):
        seen += f"; it has {' '.join(torch.architectures or [])}"
    severity: Severity = "warning"
    if not (by_bus and by_speed):
        seen += ". CUDA_VISIBLE_DEVICES may select it, since CUDA and nvidia-smi can number unlike GPUs differently"
    elif any(_lack_of_code(torch, gpu) == "error" for gpu in lacking):
        severity = "error"
    else:
        seen += ". The driver must compile its PTX instead, which is slow to start and may fail"
    yield finding(severity, "gpu-arch-unsupported", GOALS, seen, _architecture_fix(facts, spares_some=spares_some))


def _architecture_fix(facts: Facts, *, spares_some: bool) -> Fix:
    """Advise a torch with code for every GPU. `spares_some` says that the installed one serves some of them."""
    fix = fitting_torch(facts, otherwise="Build torch from source for this GPU, or use another GPU.")
    with_any_driver = replace(facts, driver=replace(facts.driver, version=None))
    if not fix.commands and isinstance(usual_torch(with_any_driver), TorchVariant):
        fix = Fix("Update the NVIDIA driver, then run doctor again: the builds for this GPU need a newer one.")
    if spares_some:
        keep = "Or keep this torch: set CUDA_DEVICE_ORDER=PCI_BUS_ID, and list the other GPUs in CUDA_VISIBLE_DEVICES."
        fix = replace(fix, text=f"{fix.text} {keep}")
    return fix


def _gpus_without_code(torch: Torch, gpus: list[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if _lack_of_code(torch, gpu)]


def _lack_of_code(torch: Torch, gpu: Gpu) -> Severity | None:
    if gpu.capability is None or torch.cuda is None:
        return None
    beyond_toolkit = cuda.is_beyond(torch.cuda, gpu.capability)
    if torch.architectures_source not in ("build", "table"):
        return "error" if beyond_toolkit else None
    coverage = cuda.coverage(torch.architectures or [], gpu.capability)
    if coverage == "machine-code":
        return None
    # PTX covers torch's own kernels. cuBLAS and cuDNN must know the GPU by themselves.
    return "warning" if coverage == "ptx" and not beyond_toolkit else "error"


def templates_undecodable(facts: Facts) -> Iterator[Finding]:
    torch, encoding = facts.torch, facts.python.encoding
    if not (torch and torch.undecodable_templates and encoding):
        return
    seen = f"torch {torch.version} opens its UTF-8 file {torch.undecodable_templates[0]} as {encoding}, and fails"
    advice = "Turn on Python's UTF-8 mode wherever the program is started. For this shell:"
    if facts.os != "windows" and not _is_utf8_on_disk(torch.location or "", encoding):
        advice = f"Make the environment in a folder with an ASCII path, or torch cannot load in UTF-8 mode. {advice}"
    yield finding("error", "locale-not-utf8", ["compile"], seen, Fix(advice, variables={"PYTHONUTF8": "1"}))


def _is_utf8_on_disk(path: str, encoding: str) -> bool:
    try:
        path.encode(encoding, "surrogateescape").decode("utf-8")
    except UnicodeError:
        return False
    return True


def torch_without_compile(facts: Facts) -> Iterator[Finding]:
    if facts.torch and () < major_minor(facts.torch.version) < LIMITS.torch_compile:
        seen = f"torch {facts.torch.version} has no torch.compile, which came with {dotted(LIMITS.torch_compile)}"
        fix = Fix("To compile, set up a newer torch in another environment. `torchrig plan` shows which one fits.")
        yield finding("info", "library-needs-newer-torch", ["compile"], seen, fix)


RULES = (
    setup_interrupted,
    torch_missing,
    wrong_environment,
    ide_uses_another_python,
    torch_shadowed,
    built_for_another_python,
    torch_cpu_build,
    gpu_arch_unsupported,
    templates_undecodable,
    torch_without_compile,
)
