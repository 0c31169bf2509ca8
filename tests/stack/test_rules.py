from dataclasses import replace
from unittest import mock

import pytest
from machines import GCC, MSVC, machine

from torchrig._diagnose.rules import diagnose, verdicts
from torchrig._facts import Driver, EditorVariables, Gpu, Package, Python, Tool, VisualStudio
from torchrig._findings import PackageChanges, blockers, to_json
from torchrig._terminal import finding_text

NO_DRIVER = Driver(state="failed", error="NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver")
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
STUDIO = VisualStudio(name="Build Tools 2022", version="17.9", path=r"C:\VS", toolsets=["14.39.33519"])
NO_CL = {"c++": Tool(state="absent", command="cl")}


def with_torch(facts, **changes):
    return replace(facts, torch=replace(facts.torch, **changes))


def built_for(facts, *architectures):
    return with_torch(facts, architectures=list(architectures), architectures_source="build")


HEALTHY = {
    "an RTX 4090 on sm_86 code": built_for(machine(), "sm_80", "sm_86", "sm_90"),
    "driver 535 with a cu124 wheel": machine(driver="535.104.05"),
    "the oldest driver for CUDA 12": machine(driver="525.60.13"),
    "CPU torch and no GPU": machine("2.13.0+cpu", gpus=()),
    "CUDA torch and no GPU": machine(gpus=(), modules={"torch": "t"}),
    "a torch newer than the tables": machine("2.30.0+cu140", driver="700.1"),
    "a GPU of unknown capability": machine(gpus=["NVIDIA Whatever"]),
    "an old driver that is seen to work": with_torch(machine("2.13.0+cu130", driver="535.1"), cuda_available=True),
    "ROCm beside an NVIDIA card": machine("2.6.0+rocm6.2.4", modules={"torch": "t"}),
    "torch 1, which has no compiler": machine("1.13.1+cu117", python="3.10.0", modules={"torch": "t"}),
    "an unconfirmed list": machine("2.8.0+cu128", ["V100"], system="windows"),
    "a nightly build": machine("2.8.0.dev20250401+cu128", ["RTX 5090"], "575.64"),
    "Windows with MSVC outside PATH": machine(system="windows", tools=NO_CL, visual_studios=[STUDIO]),
}

BROKEN = [
    ("torch-missing", "run", machine(None)),
    ("torch-cpu-build", "run", machine("2.6.0+cpu", system="windows")),
    ("driver-too-old", "run", machine("2.13.0+cu130", driver="570.26")),
    ("driver-too-old", "run", machine(driver="527.99", system="windows")),
    ("driver-too-old", "run", machine("2.30.0+cu140", driver=Driver(state="loaded", version="590.1", cuda="13.1"))),
    ("driver-not-loaded", "run", machine(gpus=(), driver=NO_DRIVER)),
    ("driver-not-loaded", "run", machine(gpus=(), driver=Driver(state="absent", hardware=True))),
    ("driver-library-mismatch", "run", machine(gpus=(), driver=replace(NO_DRIVER, error=MISMATCH))),
    ("gpu-arch-unsupported", "run", machine("2.6.0+cu126", ["RTX 5090"], "572.83")),
    ("gpu-arch-unsupported", "run", machine("2.11.0+cu128", ["RTX 4090", "V100"])),
    ("gpu-arch-unsupported", "run", built_for(machine(gpus=["RTX 5090"], driver="572.83"), "sm_90", "compute_90")),
    ("gpu-feature-unsupported", "compile", machine(gpus=["GTX 1080"])),
    ("library-needs-newer-torch", "compile", machine("1.13.1+cu117", python="3.10.0", modules={"torch": "t"})),
    ("triton-missing", "compile", machine(modules={"torch": "t"})),
    ("c-compiler-missing", "compile", machine(tools={"c": Tool(state="absent", command="gcc"), "c++": GCC})),
    ("c-compiler-missing", "compile", machine("2.6.0+cpu", (), tools={"c++": Tool(state="absent", command="g++")})),
    ("msvc-not-found", "build", machine(system="windows", tools=NO_CL)),
    ("msvc-not-found", "compile", machine("2.6.0+cpu", (), system="windows", tools=NO_CL, visual_studios=[STUDIO])),
    ("python-headers-missing", "compile", replace(machine(), python=Python(version="3.12.3", has_headers=False))),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_machine_gets_no_warning(name):
    assert [found for found in diagnose(HEALTHY[name]) if found.severity != "info"] == []


@pytest.mark.parametrize(("cause", "goal", "facts"), BROKEN, ids=[case[0] for case in BROKEN])
def test_a_fault_gets_its_one_finding(cause, goal, facts):
    findings = diagnose(facts, goal)
    assert [found.id for found in findings] == [cause]
    assert blockers(findings, goal) == findings
    assert bool(blockers(findings, "run")) == (goal == "run")


def commands(facts):
    return [" ".join(command) for command in diagnose(facts)[0].fix.commands]


def test_a_cpu_build_is_replaced_by_the_same_release_with_its_companions():
    packages = {name: Package(version="0") for name in ("torchvision", "torchaudio")}
    assert commands(machine("2.6.0+cpu", system="windows", packages=packages)) == [
        "PY -m pip install torch==2.6.0+cu124 torchvision==0.21.0+cu124 torchaudio==2.6.0+cu124 "
        "--index-url https://download.pytorch.org/whl/cu124"
    ]


def test_a_fix_respects_gpu_and_driver_together():
    assert "torch==2.13.0+cu126" in commands(machine("2.13.0+cu130", ["GTX 1080"], "580.65.06"))[0]
    assert "torch==2.11.0+cu128" in commands(machine("2.6.0+cu126", ["RTX 5090"], "572.83"))[0]
    assert "torch==2.7.1+cu118" in commands(machine("2.13.0+cu130", ["RTX 3090"], "470.82"))[0]


def test_updating_the_driver_is_not_advised_where_it_cannot_help():
    findings = diagnose(machine("2.13.0+cu130", ["GTX 1080"], "535.1"))
    assert not any("Update" in found.fix.text for found in findings)


def test_each_system_gets_its_own_triton():
    assert commands(machine(modules={"torch": "t"})) == ["PY -m pip install triton==3.2.0"]
    assert commands(machine(system="windows", modules={"torch": "t"})) == ["PY -m pip install triton-windows>=3.2,<3.3"]


def test_a_fix_carries_its_package_changes_also_where_conda_must_act_first():
    found = diagnose(windows_triton("triton", "3.2.0"))[0]
    assert found.fix.packages == PackageChanges(remove=("triton",), requirements=("triton-windows>=3.2,<3.3",))
    (found,) = diagnose(machine("2.6.0+cpu"))
    assert [wheel.pin for wheel in found.fix.packages.wheels] == ["torch==2.6.0+cu124"]
    (found,) = diagnose(machine("2.6.0+cpu", packages={"torch": Package(version="2.6.0", installer="conda")}))
    assert ([command[0] for command in found.fix.commands], len(found.fix.packages.wheels)) == (["conda", "PY"], 1)


def test_a_python_that_the_system_owns_gets_a_virtual_environment():
    python = Python(version="3.12.3", executable="PY", externally_managed=True)
    facts = replace(machine(None, ()), python=python, unused_venv_name=".venv")
    assert diagnose(facts)[0].fix.packages is None
    assert [command.split()[:3] for command in commands(facts)] == [
        ["PY", "-m", "venv"],
        [".venv/bin/python", "-m", "pip"],
    ]


def test_ptx_that_the_libraries_also_cover_is_a_warning():
    facts = built_for(replace(machine(), gpus=[Gpu(name="H100", capability="9.0")]), "sm_86", "compute_86")
    assert [(found.id, found.severity) for found in diagnose(facts)] == [("gpu-arch-unsupported", "warning")]


def windows_triton(name, version, **changes):
    torch = "2.5.1+cu124" if version.startswith("3.1") else "2.6.0+cu124"
    return machine(torch, system="windows", packages={name: Package(version=version)}, **{"tools": NO_CL, **changes})


@pytest.mark.parametrize(
    ("name", "version", "compiles"),
    [
        ("triton", "3.2.0", False),
        ("triton-windows", "3.2.0.post12", False),
        ("triton-windows", "3.2.0.post13", True),
        ("triton-windows", "3.1.0.post17", True),
    ],
)
def test_on_windows_only_a_triton_with_its_own_compiler_needs_none(name, version, compiles):
    assert verdicts(windows_triton(name, version))["compile"] is compiles
    assert verdicts(windows_triton(name, version, tools={"c++": MSVC}))["compile"] is True
    assert verdicts(windows_triton(name, version, variables={"CC": "gcc"}))["compile"] is True


def test_a_triton_without_a_compiler_is_replaced_by_one_with():
    install = "PY -m pip install triton-windows>=3.2,<3.3"
    assert commands(windows_triton("triton", "3.2.0")) == ["PY -m pip uninstall -y triton", install]
    assert commands(windows_triton("triton-windows", "3.2.0.post12")) == [f"{install},!=3.2.0.post12"]


@pytest.mark.parametrize(
    ("name", "value", "cause", "change"),
    [
        ("TORCH_CUDA_ARCH_LIST", "sm_75,sm_86", "cuda-arch-list-invalid", "Set TORCH_CUDA_ARCH_LIST to 7.5;8.6 in"),
        ("KMP_DUPLICATE_LIB_OK", "TRUE", "openmp-duplicate", "Remove KMP_DUPLICATE_LIB_OK from"),
        ("CUDA_LAUNCH_BLOCKING", "1", "harmful-setting", "Remove CUDA_LAUNCH_BLOCKING from"),
        ("CUDA_VISIBLE_DEVICES", "3", "gpu-index-invalid", "Remove CUDA_VISIBLE_DEVICES from"),
        ("CUDA_HOME", "/gone", "cuda-variable-invalid", "Remove CUDA_HOME from"),
    ],
)
def test_variables_in_an_ide_file_are_judged_and_mended_there(name, value, cause, change):
    dangling = [name] if value == "/gone" else []
    editor = EditorVariables(name="vscode", file="launch.json", variables={name: value}, dangling=dangling)
    facts = with_torch(machine(editor_variables=[editor]), cuda_available=True)
    (found,) = diagnose(facts)
    assert found.id == cause
    assert found.seen.startswith(f"in launch.json, {name}")
    assert found.fix.text.endswith(f"{change} launch.json.")
    assert all(verdicts(facts).values())


@pytest.mark.parametrize(("name", "version"), [("triton", "3.1.0"), ("nvidia-cudnn-cu12", "8.9.2.26")])
def test_pip_is_not_sent_over_what_conda_installed(name, version):
    torch = Package(version="2.6.0", requires={"triton": "==3.2.0", "nvidia-cudnn-cu12": "==9.1.0.70"})
    assert commands(machine(packages={"torch": torch, name: Package(version=version)}))
    assert commands(machine(packages={"torch": torch, name: Package(version=version, installer="conda")})) == []


VARIABLES = {"CUDA_LAUNCH_BLOCKING": "1", "TORCH_CUDA_ARCH_LIST": "sm_86", "VSCMD_ARG_TGT_ARCH": "x64"}


def test_the_same_facts_give_the_same_findings_in_any_shell():
    machines = [machine(system="windows", variables=VARIABLES), *(facts for _, _, facts in BROKEN)]
    answers = []
    for shell_variables in ({}, {"PROMPT": "$P$G"}, {"MSYSTEM": "MINGW64"}):
        with mock.patch.dict("os.environ", shell_variables, clear=True):
            answers.append([diagnose(facts, "build") for facts in machines])
    assert answers[0] == answers[1] == answers[2]
    changes = {name: value for found in answers[0][0] for name, value in found.fix.variables.items()}
    assert changes == {"DISTUTILS_USE_SDK": "1", "TORCH_CUDA_ARCH_LIST": "8.6", "CUDA_LAUNCH_BLOCKING": None}


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("bash", "export TORCH_CUDA_ARCH_LIST=8.6"),
        ("cmd", 'set "TORCH_CUDA_ARCH_LIST=8.6"'),
        ("powershell", "$env:TORCH_CUDA_ARCH_LIST = '8.6'"),
    ],
)
def test_the_text_and_the_json_write_a_fixs_variables_for_the_shell(shell, line):
    (found,) = diagnose(machine(variables={"TORCH_CUDA_ARCH_LIST": "sm_86"}))
    assert line in finding_text(found, shell).splitlines()[-1]
    fields = to_json(found, shell)
    assert list(fields) == ["id", "severity", "affects", "title", "seen", "fix"]
    assert fields["fix"] == {"text": f"{found.fix.text}\n{line}", "commands": []}
