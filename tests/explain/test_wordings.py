"""Other ways in which tools word each cause, and lines that resemble a cause without being one."""

import textwrap

import pytest

from torchrig._causes.logs import explain_text

WORDINGS = {
    "torch-cpu-build": [
        "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'",
        ">>> torch.cuda.is_available()\nFalse\n>>> print(torch.version.cuda)\nNone",
        "torch.__version__  = 2.4.1+cpu\nOSError: CUDA_HOME environment variable is not set.",
        "OSError: CUDA_HOME environment variable is not set.\n\ntorch.__version__  = 2.4.1+cpu",
    ],
    "gpu-arch-unsupported": [
        "UserWarning: Found GPU0 Tesla P40 which is of compute capability (CC) 6.1.",
        "nvrtc: error: invalid value for --gpu-architecture (-arch)",
    ],
    "gpu-feature-unsupported": [
        "ValueError(\"type fp8e4nv not supported in this architecture. The supported fp8 dtypes are ('fp8e5',)\")",
        "ptxas /tmp/a.ptx, line 4; error   : Feature '.bf16' requires .target sm_80 or higher",
    ],
    "driver-too-old": [
        "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).\n"
        "RuntimeError: Torch is not able to use GPU",
        "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    ],
    "driver-not-loaded": ['docker: could not select device driver "" with capabilities: [[gpu]].'],
    "driver-library-mismatch": ["Error 804: forward compatibility was attempted on non supported HW"],
    "gpu-index-invalid": ["$ CUDA_VISIBLE_DEVICES=4 python a.py\nRuntimeError: No CUDA GPUs are available"],
    "gpu-out-of-memory": [
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "torch.OutOfMemoryError: Allocation on device",
        "python : RuntimeError: CUDA out of\nmemory. Tried to allocate 2 GiB\nAt line:1 char:1\n+ python a.py\n"
        "    + FullyQualifiedErrorId : NativeCommandError",
        "10%|#  | 1/10\r20%|## | 2/10\rRuntimeError: CUDA error: out of memory",
    ],
    "gpu-watchdog-timeout": ["Stop code: VIDEO_TDR_FAILURE"],
    "toolkit-not-found": [
        "FileNotFoundError: [Errno 2] No such file or directory: ':/usr/local/cuda/bin/nvcc'",
        "/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found",
    ],
    "toolkit-torch-mismatch": [
        "RuntimeError: ('The detected CUDA version (%s) mismatches the version that was used to compile', '11.8')"
    ],
    "toolkit-too-old-for-gpu": ["ptxas fatal   : Value 'sm_120' is not defined for option 'gpu-name'"],
    "cuda-arch-list-invalid": [
        "ValueError: Unknown CUDA arch () or GPU not supported",
        "nvcc fatal   : Unsupported gpu architecture 'compute_35'",
    ],
    "no-gpu-at-build": ["No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'"],
    "cuda-dev-files-missing": [
        "LINK : fatal error LNK1104: cannot open file 'cuda.lib'",
        'a.c(1): fatal error C1083: Datei (Include) kann nicht geöffnet werden: "cuda.h": No such file or directory',
        "a.cpp:1:10: fatal error: 'cuda_runtime_api.h' file not found",
        "Could not find any cupti.h in any subdirectory:\n        ''\nUserInputError: Invalid CUDA setting",
        "Could not find any libcublas.so.11* in any subdirectory:",
        "Could not find any cudnn.h, cudnn_version.h matching version '8' in any subdirectory:",
        "Inconsistent CUDA toolkit path: /usr vs /usr/lib",
    ],
    "cuda-library-missing": [
        "Could not load library cudnn_ops_infer64_8.dll. Error code 126",
        "Could not load dynamic library 'cudart64_110.dll'; dlerror: cudart64_110.dll not found",
        "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
    ],
    "cuda-library-conflict": [
        r'OSError: [WinError 127] 找不到指定的程序。 Error loading "D:\e\torch\lib\cublas64_11.dll" or one of its',
        "ImportError: /e/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister",
    ],
    "cudnn-zlib-missing": [
        "Could not load library cudnn_cnn_infer64_8.dll. Error code 126\nCould not locate zlibwapi.dll."
    ],
    "libcuda-link-missing": ["AssertionError: libcuda.so cannot found!"],
    "msvc-not-found": [
        "'cl' 不是内部或外部命令",
        "cl : The term 'cl' is not recognized as the name of a cmdlet",
        "error: command 'cl.exe' failed: None",
        "cl.exe not found",
        'File "C:\\e\\Lib\\site-packages\\triton\\build.py"\nRuntimeError: Failed to find C compiler.',
    ],
    "msvc-env-incomplete": [
        "LINK : fatal error LNK1104: 无法打开文件“kernel32.lib”",
        "a.h(3): fatal error C1083: Cannot open include file: 'omp.h': No such file or directory",
        "a.h(3): fatal error C1083: Impossible d'ouvrir le fichier include\u00a0: 'io.h'\u00a0: No such file",
        "a.h(3): fatal error C1083: 포함 파일을 열 수 없습니다. 'algorithm': No such file or directory",
    ],
    "msvc-source-encoding": ["a.cc(1): warning C4819: The file contains\na.cc(9): error C2001: newline in constant"],
    "vc-runtime-missing": [
        "    from torch._C import *\nImportError: DLL load failed while importing _C: The specified module",
        r'OSError: [WinError 1114] Eine DLL. Error loading "C:\e\torch\lib\c10.dll" or one',
    ],
    "c-compiler-missing": [
        "error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory",
        "InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx: (None, 'g++')",
    ],
    "host-compiler-too-new": ['error: static assertion failed with "error STL1002: Unexpected compiler version"'],
    "host-compiler-too-old": ["c++: error: unrecognized command line option \u2018-std=c++17\u2019"],
    "python-headers-missing": [
        "LINK : fatal error LNK1104: ファイル 'python311.lib' を開くことができません。",
        "main.c:4:10: fatal error: Python.h: 没有那个文件或目录",
    ],
    "build-out-of-memory": [
        "g++: fatal error: Killed signal terminated program cc1plus",
        "a.h(3): fatal error C1060: 编译器的堆空间不足",
    ],
    "build-isolation-no-torch": [
        "File \"/h/.cache/uv/builds-v0/.tmpA/lib/build_meta.py\"\nModuleNotFoundError: No module named 'torch'"
    ],
    "git-submodules-missing": [
        "a.h(3): fatal error C1083: Cannot open include file: 'cutlass/numeric_types.h': No",
        "CMake Error at cmake/Dependencies.cmake:305 (message):\n  pocketfft headers not found in /p/third_party/",
        "/p/torch/csrc/profiler/kineto_shim.h:14:10: fatal error: 'ActivityType.h' file not found",
    ],
    "pytorch-library-missing": [
        "CMake Error at a.cmake:991 (add_library):\n  Cannot find source file:\n\n    /usr/include/fp16.h"
    ],
    "system-protobuf-patched": [
        "caffe2/proto/torch.pb.cc:24:20: error: redeclaration \u2018constexpr torch::Ref::Ref()\u2019 differs"
    ],
    "torch-api-removed": ['a.cu(3): error: identifier "AT_CHECK" is undefined'],
    "extension-abi-mismatch": [
        "ImportError: DLL load failed while importing flash_attn_2_cuda: The specified procedure could not be found."
    ],
    "torchvision-mismatch": [
        "OSError: /e/torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN2at4_ops9fft_irfft4call",
        "NotImplementedError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.",
    ],
    "torch-source-shadowing": ["AttributeError: module 'torch' has no attribute 'Tensor'"],
    "numpy-abi-mismatch": ["ValueError: numpy.dtype size changed, may indicate binary incompatibility."],
    "wheel-platform-mismatch": [
        "ERROR: Could not find a version that satisfies the requirement torch (from versions: none)"
    ],
    "wrong-python-environment": ["    from torch import nn\nModuleNotFoundError: No module named 'torch'"],
    "triton-missing": ["ModuleNotFoundError: No module named 'triton'"],
    "triton-install-broken": [
        '    import triton\n  File "/home/a/triton.py", line 2, in <module>',
        "ImportError: cannot import name 'jit' from 'triton' (unknown location)",
    ],
    "triton-version-mismatch": ["AttributeError: module 'triton.language' has no attribute 'make_tensor_descriptor'"],
    "path-too-long": ["error: unable to create file a/b/c.cu: Filename too long", "OSError: [WinError 206] 文件名太长"],
    "windows-distributed-unsupported": ["RuntimeError: use_libuv was requested but PyTorch was build without libuv"],
    "bazel-version-mismatch": ["Please upgrade your bazel installation to version 4.2.1 or higher"],
}

TENSORFLOW = "2022-03-01 10:00:00.123456: W tensorflow/stream_executor/platform/default/dso_loader.cc:64] "
NO_CUDART = (
    f"{TENSORFLOW}Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared "
    "object file: No such file or directory"
)
IGNORE_IT = "\nIgnore above cudart dlerror if you do not have a GPU set up on your machine.\n"
XFORMERS = "NotImplementedError: No operator found for `attention`\n`{}` is not supported because:\n    {}\n"
TOO_OLD = "requires device with capability > (8, 0) but your GPU has capability (7, 5) (too old)"
COMFYUI = "- **Exception Type:** {}\n- **Exception Message:** {}\n"
MORE_WORDINGS = [
    (
        "library-needs-newer-torch",
        "AttributeError: Can't get attribute '_rebuild_tensor_v3' on <module 'torch._utils' from '/e/_utils.py'>",
    ),
    (
        "library-needs-newer-torch",
        "    ops = [aten.unfold_copy]\nAttributeError: '_OpNamespace' object has no attribute 'unfold_copy'",
    ),
    (
        "companion-package-mismatch",
        "AttributeError: Can't get attribute 'C3k2' on <module 'ultralytics.nn.modules.block' from '/e/block.py'>",
    ),
    ("gpu-out-of-memory", "!!! Exception during processing !!! Allocation on device \n"),
    ("shared-memory-too-small", "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: -7) local_rank"),
    ("build-helper-missing", "a.cpp:1:10: fatal error: pybind11/pybind11.h: No such file or directory"),
    (
        "setuptools-too-new",
        "TypeError: canonicalize_version() got an unexpected keyword argument 'strip_trailing_zero'",
    ),
    (
        "requirement-path-missing",
        "ERROR: Could not install packages due to an OSError: [Errno 2] No such file or directory: "
        "'C:\\\\ci\\\\cffi_1625831756778\\\\work'",
    ),
    ("cuda-library-missing", r"FileNotFoundError: Could not find module 'D:\e\torch\lib\c10_cuda.dll' (or one of"),
    ("cuda-library-missing", "OSError: libnvvm.so.4: cannot open shared object file"),
    ("vc-runtime-missing", r"FileNotFoundError: Could not find module 'D:\e\torch\lib\asmjit.dll' (or one of"),
    ("extension-abi-mismatch", r"FileNotFoundError: Could not find module 'D:\e\torch_sparse\_spmm_cuda.pyd' (or"),
    ("driver-too-old", "ptxas application ptx input, line 5; fatal   : Unsupported .version 8.4; current version is"),
    ("torch-cpu-build", "torch version: 2.3.0+cpu\nValueError: fp16 mixed precision requires a GPU"),
    ("gpu-feature-unsupported", "CUDA error (/x/hopper/flash_fwd_launch_template.h:90): invalid argument"),
    ("gpu-arch-unsupported", "OSError: Could not find compatible tinycudann extension for compute capability 89."),
    ("driver-not-loaded", "Unable to determine the device handle for GPU0: Unknown Error"),
    ("gpu-index-invalid", "ValueError: World size (4) is larger than the number of available GPUs (2)"),
    ("gpu-out-of-memory", "ValueError: 8 GiB is needed, which is larger than the available KV cache memory"),
    ("gpu-out-of-memory", "Using CUDAExecutionProvider\nFailed to allocate memory for requested buffer of size 64"),
    ("cuda-library-missing", 'LoadLibrary failed with error 126 "" when loading "onnxruntime_providers_cuda.dll"'),
    ("extension-built-without-cuda", "Could not find the bitsandbytes CUDA binary at /e/a.so\nCUDA Setup failed"),
    ("extension-abi-mismatch", "import torch\nImportError: DLL load failed while importing render_ext: Introuvable"),
    (
        "wheel-platform-mismatch",
        "incompatible with the existing python installation in your environment:\n  - pytorch=1.8 -> python[version=",
    ),
    ("wrong-python-environment", "ImportError: AutoModel requires the PyTorch library but it was not found in your"),
    ("triton-version-mismatch", "AttributeError: module 'triton' has no attribute 'kernel'"),
    ("toolkit-not-found", "CMake Error at a.cmake:2 (message):\n  Couldn't find CUDA library root."),
    ("toolkit-not-found", "cpp_extension.py:9: no ninja\nrunning build_ext\nerror: [WinError 2] Introuvable"),
    ("cuda-dev-files-missing", 'Target "a" links to:\n\n    CUDA::cusparse\n\n  but the target was not found.'),
    ("toolkit-torch-mismatch", "nvcc -I/e/torch/include\nnvcc fatal : Value 'c++17' is not defined for option 'std'"),
    ("gpu-out-of-memory", COMFYUI.format("torch.OutOfMemoryError", "Allocation on device")),
    ("numpy-abi-mismatch", COMFYUI.format("RuntimeError", "Numpy is not available")),
    ("numpy-abi-mismatch", "!!! Exception during processing !!! Numpy is not available"),
    ("numpy-abi-mismatch", "TypeError: expected np.ndarray (got numpy.ndarray)"),
    ("gpu-feature-unsupported", 'Assertion `false && "computeCapability not supported"\' failed.'),
    ("cuda-library-missing", "ImportError: libcudart-0123abcd.so.12: cannot open shared object file"),
    ("extension-built-without-cuda", "ModuleNotFoundError: No module named 'fused_layer_norm_cuda'"),
    ("wheel-platform-mismatch", "torch==2.0.0 is unusable because no wheels are available with a matching platform"),
    ("triton-missing", "A matching Triton is not available, some optimizations\nError: No module named 'triton'"),
    ("cub-version-conflict", "/s/cub-2.0.1/cub/util_arch.cuh:9:10: fatal error: nv/target: No such file"),
    (
        "host-compiler-too-new",
        'a.h(8): error: exception specification is incompatible with that of previous function "sinpi"',
    ),
    ("torch-cpu-build", "RuntimeError: PyTorch is not compiled with CUDA support"),
    ("torch-cpu-build", "    wanted = version.parse(torch.version.cuda)\nTypeError: expected string or bytes-like"),
    ("gpu-feature-unsupported", "RuntimeError: Your device is too old. We require compute capability >= 50"),
    ("gpu-feature-unsupported", "ValueError: this kernel is only supported on Hopper GPUs"),
    ("gpu-feature-unsupported", XFORMERS.format("cutlassF-pt", TOO_OLD)),
    ("driver-not-loaded", "FileNotFoundError: Could not find module 'nvcuda.dll' (or one of its dependencies)."),
    ("toolkit-not-found", "    check_output([nvcc, '--version'])\nFileNotFoundError: [WinError 2] Introuvable"),
    ("cuda-library-missing", NO_CUDART),
    ("cuda-library-missing", NO_CUDART + IGNORE_IT + f"{TENSORFLOW}Cannot dlopen some GPU libraries."),
    ("cuda-library-missing", NO_CUDART + IGNORE_IT + "Could not locate cudnn_ops_infer64_8.dll."),
    ("libcuda-link-missing", "/usr/bin/ld: cannot find -lcuda\nsubprocess.CalledProcessError: Command 'gcc'"),
    ("msvc-env-incomplete", "a.cpp(1): fatal error C1083: Cannot open include file: 'unordered_map': No such file"),
    ("msvc-env-incomplete", "VC/bin/HostX86/x86/cl.exe\nnvcc error   : 'cudafe++' died with status 0xC0000005"),
    ("host-compiler-too-new", '/usr/include/stdlib.h(141): error: identifier "_Float32" is undefined'),
    ("c-compiler-missing", "/tmp/main.c:2:10: fatal error: stdlib.h: No such file or directory"),
    (
        "python-headers-missing",
        r"Command '['tcc.exe', 'cuda_utils.c', '-ID:\python_embeded\Include']' returned non-zero",
    ),
    ("build-out-of-memory", "nvcc error   : '\"$CICC_PATH/cicc\"' died due to signal 9 (Kill signal)"),
    ("vc-runtime-missing", "---> 81 from torch._C import *\n     82\nImportError: DLL load failed: not found"),
    ("extension-abi-mismatch", "    torch.ops.load_library(path)\nOSError: [WinError 127] Introuvable"),
    ("extension-built-without-cuda", "    out = _C.attend(\nNameError: name '_C' is not defined"),
    (
        "torchvision-mismatch",
        'File "/e/site-packages/torchvision/a.py", line 1, in <module>\n    f()\n'
        "AttributeError: module 'torch.library' has no attribute 'register_fake'",
    ),
    (
        "wrong-python-environment",
        "Requirement already satisfied: flash-attn in /usr/lib\nModuleNotFoundError: No module named 'flash_attn'",
    ),
]

UNRELATED = "\nTraceback (most recent call last):\n  File \"a.py\", line 3, in <module>\nKeyError: 'label'\n"
NOT_CAUSES = [
    "ImportError: DLL load failed while importing mesh_ext: The specified module could not be found.",
    "Using CPUExecutionProvider\nFailed to allocate memory for requested buffer of size 64",
    "running build_ext\nerror: [WinError 2] The system cannot find the file specified",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since the APIs are",
    "ResourceExhaustedError: OOM when allocating tensor with shape[9,9] and type float on /task:0/device:CPU:0",
    "error: command 'C:\\VS\\bin\\cl.exe' failed with exit code 2",
    "ninja: build stopped: subcommand failed.\nRuntimeError: Error compiling objects for extension",
    "UserWarning: The detected CUDA version (12.3) has a minor version mismatch with the version",
    "we could not find ninja.. Falling back to using the slow distutils backend.",
    "a.c(1): fatal error C1083: Cannot open include file: 'my_cuda.h': No such file or directory\ncuda.h",
    "a.c(1): fatal error C1083: Cannot open include file: 'unistd.h': No such file or directory",
    "a.c(1): fatal error C1083: Cannot open include file: 'sys/time.h': No such file or directory",
    "a.c(9): error C2001: newline in constant",
    "LINK : fatal error LNK1104: cannot open file 'opencv_world.lib'",
    "/usr/bin/ld: cannot find -lcudaq",
    "ModuleNotFoundError: No module named 'torchmetrics'",
    "ERROR: No matching distribution found for torchfoo",
    "ImportError: libpq.so.5: cannot open shared object file: No such file or directory",
    "Fatal Python error: Bus error",
    "Allocation on device 0 took 3 ms",
    "AttributeError: '_OpNamespace' object has no attribute 'my_op'",
    "AttributeError: Can't get attribute 'Net' on <module '__main__'>",
    "    lr = _C.SOLVER.LR\nKeyError: 'LR'",
    "test.c\nLINK : fatal error LNK1181: cannot open input file 'aio.lib'",
    "Processing /data/a.wav\nFileNotFoundError: [Errno 2] No such file or directory: '/data/a.wav'",
    "ImportError: /e/a.so: undefined symbol: _ZN6google8protobuf7MessageE",
    "epoch 3\nKilled",
    "-- Could NOT find OpenMP_C (missing: OpenMP_C_FLAGS)\n-- Build files have been written to: /b",
    "If you see CUDA out of memory, lower the batch size.",
    '    238 if not hasattr(torch._C, "a"):\n    239     raise AssertionError("Torch not compiled with CUDA enabled")',
    '    if "CUDA out of memory" in str(error):' + UNRELATED,
    '        raise RuntimeError(\n            "Ninja is required to load C++ extensions"\n        )' + UNRELATED,
    "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\nGPU available: False" + UNRELATED,
    "WARNING[XFORMERS]: xFormers was built for:\n    PyTorch 2.1.2+cu121 with CUDA 1201 (you have 2.0.1)" + UNRELATED,
    "A matching Triton is not available, some optimizations will not be enabled\n"
    "ModuleNotFoundError: No module named 'triton'" + UNRELATED,
    "2023-01-01 10:00:00.1: W dso_loader.cc:64] dlerror: libcudart.so.11.0: cannot open shared object file" + UNRELATED,
    "batch 7: CUDA out of memory, skipping" + UNRELATED,
    UNRELATED + "PyTorch version: 2.5.1+cpu\nIs CUDA available: False",
    "No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'\na.cpp:3:1: error: expected ';'",
    NO_CUDART + IGNORE_IT + NO_CUDART.replace("libcudart.so.11.0", "libcuda.so.1"),
    "SKIPPED [1] tests/test_a.py:10: Torch not compiled with CUDA enabled",
    "-- Could NOT find OpenMP_CUDA (missing: OpenMP_CUDA_FLAGS)\n-- Configuring done",
    XFORMERS.format("fa2F", TOO_OLD) + XFORMERS.format("cutlassF", "attn_bias has the wrong type"),
]
# A program goes on after each of these.
SURVIVED = [
    NO_CUDART,
    "2023-03-01 10:00:02.123456: E tensorflow/compiler/xla/stream_executor/cuda/cuda_driver.cc:266] failed call to "
    "cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected",
    "/e/lib/python3.10/site-packages/torch/cuda/__init__.py:138: UserWarning: CUDA initialization: Unexpected error "
    "from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that might have "
    "already set an error? Error 804: forward compatibility was attempted on non supported HW",
    "WARNING 05-01 10:00:00 [ops.py:21] Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open "
    "shared object file: No such file or directory')",
    "ModuleNotFoundError: No module named 'triton'\n\n"
    "Cannot import /a module for custom nodes: No module named 'triton'",
    "/e/bitsandbytes/libbitsandbytes_cpu.so: undefined symbol: cadam32bit_grad_fp32",
]


@pytest.mark.parametrize(
    ("cause", "log"), [*((cause, log) for cause, logs in WORDINGS.items() for log in logs), *MORE_WORDINGS]
)
def test_wording(cause, log):
    assert [match.id for match in explain_text(log)] == [cause]


@pytest.mark.parametrize("log", NOT_CAUSES)
def test_not_a_cause(log):
    assert explain_text(log) == []


def test_an_error_counts_after_many_warnings_in_the_same_words():
    warnings = "".join(f"WARNING: batch {number}: CUDA out of memory\n" for number in range(20000))
    (match,) = explain_text(warnings + "RuntimeError: CUDA out of memory.\n" + warnings)
    assert match.line == 20001


def test_the_error_that_ended_the_run_comes_first():
    log = "ImportError: /e/a.so: undefined symbol: _ZN3c104cudaE\n" + "step\n" * 9 + "RuntimeError: CUDA out of memory."
    assert [match.id for match in explain_text(log)] == ["gpu-out-of-memory", "extension-abi-mismatch"]


def test_the_first_error_of_a_build_comes_first():
    log = "running build_ext\na.c:1: fatal error: Python.h: No such\n\n\n\nb.c:1: fatal error: THC/THC.h: No such"
    assert [match.id for match in explain_text(log)] == ["python-headers-missing", "torch-api-removed"]


@pytest.mark.parametrize("log", SURVIVED)
def test_what_a_program_survived_is_no_cause_at_any_width(log):
    for width in (60, 72, 79, 80, 100, 120, 1000):
        cut = [line[start : start + width] for line in log.split("\n") for start in range(0, len(line), width)]
        for lines in (cut, textwrap.wrap(log, width)):
            assert explain_text("\n".join(lines) + UNRELATED) == [], width


@pytest.mark.parametrize(
    "error",
    [
        "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory",
        "Could not locate zlibwapi.dll",
    ],
)
def test_an_error_under_a_warning_is_not_its_continuation(error):
    assert explain_text(f'a.cu(12): warning #177-D: variable "x" was declared but never referenced\n{error}{UNRELATED}')
