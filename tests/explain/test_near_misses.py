"""Each message that names a cause, beside a similar one that must name none."""

import pytest
from prefixes import prefixed

from torchrig._causes.logs import explain_text

RAISE = '289     raise AssertionError("Torch not compiled with CUDA enabled")\n'
NO_TORCH_CONFIG = 'Could not find a package configuration file provided by "Torch" with any of'
IN_VISION = '  File "/e/site-packages/torchvision/ops/a.py", line 4, in <module>\n    step()\n'
IN_NOTEBOOK = "/e/site-packages/torchvision/a.py in <module>()\n----> 5 import torch.ao\n\n"
NO_AO = "ModuleNotFoundError: No module named 'torch.ao'"
NO_DTYPE = "AttributeError: module 'torch' has no attribute 'uint16'"
CDLL = "---> 81     ctypes.CDLL(dll)\nOSError: [WinError 126] The specified module could not be found"
NO_MSVC = "D:/VS/VC/Tools/MSVC (No such file or directory)"
NO_NNWRAP = "ModuleNotFoundError: No module named 'tools.nnwrap'"
NO_PRIVILEGE = "You do not have sufficient privilege to perform this operation."
NO_OPENMP = "CMake {} at omp.cmake:9 (message):\n  OpenMP library could not be found.\n"
NOT_GBK = "UnicodeDecodeError: 'gbk' codec can't decode byte 0x94 in position 604: illegal multibyte sequence"
NOT_ASCII = "UnicodeDecodeError: 'ascii' codec can't decode byte 0xe2 in position 602: ordinal not in range(128)"
IN_TEMPLATE = '  File "/e/torch/_inductor/utils.py", line 4770, in load_template\n    return f.read()\n'
OTHER_NAME = "has inconsistent Name: expected '{}', but metadata has '{}'\nERROR: No matching distribution found for a"
TRADITIONAL = "MSVC/cl.exe with traditional preprocessor is used."
NEEDS_20 = "(61): error C7555: use of designated initializers requires at least '/std:c++20'"
NOT_IN_TL = "AttributeError: module 'triton.language{}' has no attribute '{}'"
REFUSED = "all.h:5:2: error: #error C++{} or later compatible compiler is required to use PyTorch."

PAIRS = [
    ("locale-not-utf8", IN_TEMPLATE + NOT_GBK, '  File "/app/data.py", line 3, in read\n' + NOT_GBK),
    ("locale-not-utf8", IN_TEMPLATE + NOT_ASCII, '  File "/e/torch/serialization.py", line 3, in load\n' + NOT_ASCII),
    ("locale-not-utf8", IN_TEMPLATE + NOT_GBK.replace("gbk", "cp949"), IN_TEMPLATE + NOT_GBK.replace("gbk", "utf-8")),
    ("pip-too-old", OTHER_NAME.format("jinja2", "Jinja2"), OTHER_NAME.format("jinja2", "unknown")),
    ("pip-too-old", OTHER_NAME.format("a-b", "a_b"), OTHER_NAME.format("a-b", "a_c")),
    ("msvc-preprocessor-traditional", f"fatal error C1189: #error: {TRADITIONAL}", f"a.h(9): warning: {TRADITIONAL}"),
    ("extension-forces-old-standard", r"C:\e\torch\include\c10\util\a.h" + NEEDS_20, r"C:\app\a.cpp" + NEEDS_20),
    ("triton-name-missing", NOT_IN_TL.format("", "pow"), NOT_IN_TL.format("", "relu")),
    ("torch-cpu-build", "--> " + RAISE, "    " + RAISE),
    ("gpu-feature-unsupported", "e4m3 is only supported on compute capability >= 90", "compute capability: 9.0"),
    ("driver-not-loaded", "NVIDIA: no NVIDIA devices found", "2 NVIDIA devices found"),
    ("gpu-index-invalid", "Device id must be less than GPU count", "Device id must be less than 256"),
    ("gpu-index-invalid", "AssertionError: 3 is not a valid GPU id", "ValueError: 3 is not a valid user id"),
    ("gpu-index-invalid", "AssertionError: Invalid device id", "ValueError: Invalid device id 'phone-1'"),
    (
        "gpu-out-of-memory",
        "RuntimeError: There is not enough GPU video memory available!",
        "KeyError: 'a'\nTip: not enough GPU memory? Lower the batch size.",
    ),
    ("gpu-out-of-memory", "Exception: insufficient VRAM for this model", "Exception: insufficient memory"),
    ("toolkit-not-found", "CMake Error (message):\n  Specify CUDA_TOOLKIT_ROOT_DIR", "Specify CUDA_TOOLKIT_ROOT_DIR"),
    ("toolkit-not-found", "unable to execute u'/cuda/bin/nvcc'", "unable to execute u'/bin/swig'"),
    ("openmp-not-found", NO_OPENMP.format("Error"), NO_OPENMP.format("Warning") + "a.c:1:1: error: expected ';'"),
    ("build-isolation-no-torch", "Installing build dependencies ... done\n" + NO_TORCH_CONFIG, NO_TORCH_CONFIG),
    ("bazel-vc-not-found", 'File "windows_cc_configure.bzl", line 3\n' + NO_MSVC, NO_MSVC),
    ("vc-runtime-missing", "torch\\__init__.py in <module>\n" + CDLL, "audio\\__init__.py in <module>\n" + CDLL),
    ("wheel-platform-mismatch", 'File "/t/torch/setup.py", line 2\n' + NO_NNWRAP, NO_NNWRAP),
    ("symlink-privilege", "> mklink /D a b\n" + NO_PRIVILEGE, NO_PRIVILEGE),
    (
        "triton-version-mismatch",
        "ImportError: cannot import name 'a' from 'triton.runtime' (/e/a.py)",
        "ImportError: cannot import name 'a' from 'tritonclient.http' (/e/a.py)",
    ),
    ("git-submodules-missing", "fatal error: cute/tensor.hpp: No such file", "fatal error: cutelog.h: No such file"),
    ("pytorch-library-missing", "CMake Error at a:1 (message):\n  Cannot find onnx", "Error: Cannot find onnx model"),
    (
        "system-protobuf-patched",
        "caffe2/proto/torch.pb.cc:24:31: error: constexpr declaration of 'RecordRef' follows non-constexpr",
        "app/messages.pb.cc:24:31: error: constexpr declaration of 'Record' follows non-constexpr",
    ),
    ("c-compiler-missing", "No such file or directory: '/usr/bin/cc'", "No such file or directory: '/data/cc'"),
]


@pytest.mark.parametrize(("cause", "log", "similar"), PAIRS)
def test_only_the_first_names_the_cause(cause, log, similar):
    assert [match.id for match in explain_text(log)] == [cause]
    assert explain_text(similar) == []


@pytest.mark.parametrize("kind", ["logging-default", "logging-error", "logging-cookbook", "logging-name-last"])
def test_a_logger_makes_and_hides_no_cause_in_a_short_log(kind):
    for cause, log, similar in PAIRS:
        assert [match.id for match in explain_text(prefixed(log, kind))] == [cause]
        assert explain_text(prefixed(similar, kind)) == []


def test_a_notebook_message_is_better_evidence_than_the_line_that_raised_it():
    (match,) = explain_text(f"--> {RAISE}\nAssertionError: Torch not compiled with CUDA enabled")
    assert match.line == 3


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("c++ -std=c++20 -std=c++17 -c a.cpp\n" + REFUSED.format(20), "extension-forces-old-standard"),
        ("c++ -std=c++14 -c a.cpp\n" + REFUSED.format(17), "extension-forces-old-standard"),
        ("c++ -std=c++20 -c a.cpp\n" + REFUSED.format(20), "host-compiler-too-old"),
        ("c++ -std=c++17 -c a.cpp\n" + REFUSED.format(17), "host-compiler-too-old"),
        (IN_VISION + NO_DTYPE, "torchvision-mismatch"),
        (IN_VISION + '  File "/app/a.py", line 1\n' + NO_DTYPE, "library-needs-newer-torch"),
        (IN_NOTEBOOK + NO_AO, "torchvision-mismatch"),
        (IN_NOTEBOOK + "/app/a.py in step()\n" + NO_AO, "library-needs-newer-torch"),
        (NOT_IN_TL.format(".math", "tanh"), "triton-name-missing"),
        ('File "/tmp/torchinductor_a/c.py", line 9\n' + NOT_IN_TL.format(".math", "tanh"), "triton-version-mismatch"),
    ],
)
def test_the_rest_of_the_log_decides_between_two_causes(log, cause):
    assert [match.id for match in explain_text(log)] == [cause]


@pytest.mark.parametrize("label", ["2025-03-01 10:11:12,123 - app - INFO - ", "WARNING:app:"])
def test_a_level_still_counts_where_not_every_line_has_it(label):
    logged = "".join(f"{label}{line}\n" for line in ("Starting", "No module named 'triton'", "Loading", "Ready"))
    assert explain_text(logged + "KeyError: 'a'\n") == []
