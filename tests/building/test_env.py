import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

REPORT = "import json, os; print(json.dumps(dict(os.environ)))"
AWKWARD = "CUDA (v12) [a&b] 100% $x 'it\" 工具"


@pytest.fixture
def gpu_shop(shop):
    shop.torch("2.6.0+cu124", "12.4")
    shop.gpus("NVIDIA GeForce RTX 4090, 8.9, 560.35, 24564 MiB")
    shop.home = shop.toolkit("12.4", AWKWARD)
    return shop


@pytest.mark.slow
def test_the_variables(gpu_shop):
    gpu_shop.toolkit("11.8", "older")
    gpu_shop.program("ccache", "")
    done = gpu_shop.run("env", "--json", env={"NVCC_PREPEND_FLAGS": "-ccbin=/old/g++ -lineinfo", "PYTORCH_NVCC": "x"})
    variables, home = done.json["variables"], str(gpu_shop.home)
    assert (variables["CUDA_HOME"], variables["CUDA_PATH"], variables["TORCH_CUDA_ARCH_LIST"]) == (home, home, "8.9")
    assert (variables["CC"], variables["CUDAHOSTCXX"]) == (str(gpu_shop.bin / "gcc"), str(gpu_shop.bin / "g++"))
    assert variables["PATH"].split(os.pathsep)[0] == str(gpu_shop.folder / "bin")
    assert shutil.which("nvcc", path=variables["PATH"]) == f"{home}/bin/nvcc"
    assert (variables["NVCC_PREPEND_FLAGS"], int(variables["MAX_JOBS"]) > 0) == ("-lineinfo", True)
    assert variables["CMAKE_CUDA_COMPILER_LAUNCHER"] == variables["PYTORCH_NVCC"].split()[0] == f"{gpu_shop.bin}/ccache"
    assert variables | gpu_shop.run("env", "--json", env=variables).json["variables"] == variables


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "powershell"])
def test_a_shell_takes_the_printed_variables(request, gpu_shop, shell):
    expected = gpu_shop.run("env", "--json").json["variables"]
    words = f"'{sys.executable}' -m torchrig env --shell {shell} --python '{gpu_shop.folder}'"
    if shell == "bash":
        command = [shutil.which("bash"), "-c", f'eval "$({words})" && python -c "{REPORT}"']
    else:
        line = f"& {words} | Out-String | Invoke-Expression; python -c '{REPORT}'"
        command = [*request.getfixturevalue("pwsh"), "-Command", line]
    gpu_shop.real("dirname")  # conda's pwsh is a script that needs it.
    given = {name: value for name, value in (os.environ | gpu_shop.env).items() if value}
    variables = json.loads(subprocess.run(command, env=given, capture_output=True, check=True).stdout)
    assert variables["CUDA_HOME"].endswith(AWKWARD)
    assert shutil.which("nvcc", path=variables.pop("PATH")) == variables["CUDACXX"]
    assert all(variables[name] == value for name, value in expected.items() if name != "PATH")


def test_a_command_runs_with_them(gpu_shop):
    code = "import os, sys; print(sys.prefix, os.environ['CUDA_HOME'], sys.argv[1:], sep='\\n'); sys.exit(7)"
    done = gpu_shop.run("env", "--", "python", "-c", code, "--json", "a b")
    assert done.stdout.splitlines() == [str(gpu_shop.folder), str(gpu_shop.home), "['--json', 'a b']"]
    assert done.returncode == 7
    done = gpu_shop.run("env", "--", "no-such-program")
    assert (done.returncode, "no-such-program: there is no such program" in done.stderr) == (2, True)


def test_nothing_is_printed_or_run_when_no_pair_fits(gpu_shop):
    gpu_shop.compiler("99.1.0")
    (gpu_shop.home / "include/crt/host_config.h").write_text("#if __GNUC__ > 12\n#if (__clang_major__ >= 2)\n")
    done = gpu_shop.run("env", "--", "python", "-c", "print(1)")
    assert (done.returncode, done.stdout, "Install g++-12" in done.stderr) == (1, "", True)


def test_a_compiler_in_a_folder_with_a_space_goes_through_path(gpu_shop):
    gpu_shop.compiler("11.4.0", names=("my gcc/gcc", "my gcc/g++"))
    variables = gpu_shop.run("env", "--json", env={"CXX": gpu_shop.bin / "my gcc/g++"}).json["variables"]
    assert (variables["CC"], shutil.which("gcc", path=variables["PATH"])) == ("gcc", str(gpu_shop.bin / "my gcc/gcc"))


def test_headers_that_the_toolkit_lacks_come_from_torchs_own_packages(gpu_shop, stand_in):
    (gpu_shop.home / "include/cusparse.h").unlink()
    assert "lacks cusparse.h" in gpu_shop.run("env", "--json").json["notes"][0]
    stand_in.write(gpu_shop.site, {"nvidia/cusparse/include/cusparse.h": ""})
    answer = gpu_shop.run("env", "--json").json
    assert (answer["variables"]["CPATH"], answer["notes"]) == (str(gpu_shop.site / "nvidia/cusparse/include"), [])


@pytest.mark.slow
def test_a_real_nvcc_passes_once_the_faults_are_corrected(cli, shop):
    """And fails with a compiler that only claims to fit, which no table could know."""
    real = [each for each in cli("doctor", "--quick", "--json").json["facts"]["toolkits"] if each["has_headers"]]
    if not real or not shutil.which("g++"):
        pytest.skip("there is no CUDA toolkit")
    shop.torch(f"2.11.0+cu{real[0]['version'].replace('.', '')}", real[0]["version"])
    shop.real("gcc", "g++")
    for name in ("gcc", "g++"):
        (shop.bin / name).rename(shop.bin / f"{name}-1")
    shop.compiler("99.1.0")
    faults = {"CUDA_HOME": shop.root, "CUDA_PATH": real[0]["path"], "TORCH_CUDA_ARCH_LIST": "sm_80,2.0"}
    answer = shop.run("env", "--check", "--json", env=faults).json
    assert (len(answer["notes"]) >= 3, answer["preflight_s"] > 0) == (True, True)
    liar = shop.bin / "gcc-1"
    liar.write_text(re.sub(r'"\$@"', '-U__GNUC__ -D__GNUC__=99 "$@"', liar.read_text()))
    done = shop.run("env", "--check", env=faults)
    assert (done.returncode, done.stdout, "cause[host-compiler-too-new]" in done.stderr) == (1, "", True)


def test_nvcc_in_an_awkward_folder_is_quoted_for_ninja(gpu_shop):
    variables = gpu_shop.run("env", "--json").json["variables"]
    assert shlex.split(variables["PYTORCH_NVCC"].replace("$$", "$")) == [variables["CUDACXX"]]
