"""How faults of the toolkit, the build tools and the source show in a log."""

from __future__ import annotations

from .model import ERROR_LINE, clue, error, fact, guess, missing_header, missing_link_library, missing_program, warning

_CUDA_HEADERS = (
    r"(?:cuda|cuda_runtime(?:_api)?|cuda_[fb]\w{1,4}|cuda_profiler_api|cudaTypedefs|cublas(?:_v2|Lt|_api)?|cusparse"
    r"|cusolver\w{0,8}|curand(?:_kernel)?|cufft|cudnn\w{0,8}|nccl|nvrtc|nvml|nvToolsExt|nvtx3/nvToolsExt"
    r"|cooperative_groups|device_launch_parameters|driver_types|crt/host_(?:config|defines)|thrust/[\w/]{1,40})\.h"
    r"|cub/[\w/]{1,40}\.cuh|nv/target|cuda/std/\w{1,20}"
)
_VENDORED_HEADERS = (
    r"(?:glm/|cutlass|cute/|tiny-cuda-nn|cudnn_frontend|flashinfer|(?:\.\./){0,4}third_party)[\w/.-]{0,80}\.\w{1,4}"
    r"|ActivityType\.h"  # Kineto's, which PyTorch includes even with USE_KINETO=0.
)
_REMOVED_HEADERS = r"TH(?:C|CUNN|NN)?/TH[\w/]{0,30}\.(?:h|cuh|hpp)|TH\.h|THC\.h"
_REMOVED_NAMES = r"(?:AT_CHECK|THC(?:uda\w{1,20}|State\w{0,20}|CeilDiv)|THArgCheck)"
_FROM_A_HEADER = r"(?:u?int(?:8|16|32|64|ptr)_t|(?:FLT|DBL)_(?:MAX|MIN|EPSILON))"
_FROM_THRUST = r"(?:device|sort|sort_by_key|unique|reduce|sequence|remove_if|tuple|make_tuple|count)"
_BUILD_HELPERS = r"(?:packaging|wheel|psutil|numpy|Cython|pybind11|ninja|setuptools_(?:scm|rust)|skbuild)"
_UNSUPPORTED = r"Unsupported gpu architecture '(?:compute|sm)_"
_NEW_GPU = r"(?:7[5-9]|[89]\d|1\d\d)[af]?'"

SIGNATURES = (
    error(
        "toolkit-not-found",
        r"CUDA_HOME environment variable is not set",
        r"CUDA_HOME does not exist, unable to compile",
        r"Cannot find CUDA_HOME",
        r"Error: [\w-]{1,40} was requested, but nvcc was not found",
        r"Error: '?nvcc'? (?:was|is)? not found",
        r"CUDA_HOME is not set",
        r"No CUDA toolkit found\. gsplat will be disabled",
        r"Could not find '?nvcc",
        r"nvcc'?, '(?:--version|-V)'\].{0,1500}?Error: \[WinError 2\]",
        r"Failed to find nvcc",
        r"Cannot find ptxas",
        r"nvcc not found at '",
        r"CUDA was not found on the system, please set the CUDA_HOME",
        r"CUDA_HOME (?:is None|must be set)",
        r"nvcc binary could not be located",
        r"No CMAKE_CUDA_COMPILER could be found",
        r"Couldn't find CUDA library root",
        r"\(message\): CUDA Toolkit not found",
        r"\(message\): Specify CUDA_TOOLKIT_ROOT_DIR",
        r"The CMAKE_CUDA_COMPILER: .{0,200}? is not a full path",
        r"uses CUDA but I cannot find the CUDA libraries",
        r"bin/nvcc: (?:not found|No such file)",
        *missing_program(r"nvcc"),
    ),
    warning(
        "toolkit-not-found",
        r"was requested, but nvcc was not found",
        r"nvcc (?:is)? not (?:found)? (?:in|on) (?:your|the)? PATH",
        r"which: no nvcc in",
        r"CUDA_TOOLKIT_ROOT_DIR not found or specified",
        unless="succeeded",
        leads_to="nvcc-version-unknown",
    ),
    error(
        "toolkit-torch-mismatch",
        r"The detected CUDA version \([^)]{1,12}\) mismatches",
        r"Installed CUDA version [\d.]{1,8} does not match the version torch was compiled with"
        r"(?! [\d.]{1,8} (?:but since|.{0,20}Detected 'DS_SKIP_CUDA_CHECK))",
        r"being compiled with a version of Cuda that does not match",
    ),
    # torch asks for a C++ standard that this nvcc predates.
    guess("toolkit-torch-mismatch", r"Value 'c\+\+\d\d' is not defined for option 'std'", needs=("torch-extension",)),
    # The first program that torch's build starts without catching the error is nvcc.
    guess("toolkit-not-found", r"error:(?<=running build_ext error:) \[WinError 2\]", needs=("torch-extension",)),
    guess("toolkit-torch-mismatch", r"We don't know a correct way to implement alignof"),
    error(
        "toolkit-too-old-for-gpu",
        _UNSUPPORTED + _NEW_GPU,
        rf"Value '(?:sm|compute)_{_NEW_GPU} is not defined for option",
        r"CUDA [\d.]{1,6} or higher is required for (?:GPUs with)? compute capability",
    ),
    guess("toolkit-too-old-for-gpu", r"is only supported on CUDA [\d.]{1,5} and above"),
    error(
        "cuda-dev-files-missing",
        *missing_header(_CUDA_HEADERS),
        *missing_link_library(r"cuda|cudart(?:_static)?|cudadevrt|cublas(?:Lt)?|cusparse|cusolver|curand|cudnn|nvrtc"),
        r"cannot find -l(?:cudart|cudadevrt|cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc|nccl)",
        r"library 'cuda' not found",
        r"links to:? CUDA::\w{1,30} but the target was not found",
        r"Could NOT find CUDA(?:Toolkit)? \(missing: CUDA\w{0,8}_(?:INCLUDE_DIR|CUDART)",
        # TensorFlow's configure.py. It ends in another error, after asking ten times.
        r"Could not find any (?:lib)?(?:cu(?:da|dnn|blas|pti|solver|rand|fft|sparse)|device)[\w.*,]{0,40} "
        r"(?:matching version|in any subdirectory)",
        r"Inconsistent CUDA toolkit path: ",
    ),
    error(
        "cuda-arch-list-invalid",
        r"Unknown CUDA arch \([^)]{0,80}\) or GPU not supported",
        r"Unknown CUDA Architecture Name",
        _UNSUPPORTED + r"(?:[2-6]\d|7[02])?'",
    ),
    error(
        "no-gpu-at-build",
        r"arch_list\[-1\] \+= '\+PTX' [~^]{0,40} IndexError",
        r"_get_cuda_arch_flags.{0,400}?IndexError(?::|Traceback)",
        r"in _get_cuda_arch_flags.{0,900}?Found no NVIDIA driver",
        r"No GPUs found\. Please specify the target GPU architectures",
        r"Unknown compute capability\. Specify the target compute capabilities",
        r"CUDA_ARCHITECTURES is set to 'native', but no (?:NVIDIA)? GPU was detected",
    ),
    error(
        "cub-version-conflict",
        r"namespace '(?:[\w:]{0,60}::)?cub(?:::\w{1,40})?' has no member",
        r"cub' has no member '",
        rf"namespace 'thrust' has no member (?!'{_FROM_THRUST}')",
        r"version of CUB in your include path is not compatible",
        r"error: '(?:thrust::)?(?:cub|thrust)' is ambiguous",
        r"CUB requires a definition of CUB_NS_QUALIFIER",
        r"/cub-[\d.]{3,8}/cub/[\w/]{1,60}\.cuh.{0,140}?(?:nv/target|cuda/std/)",  # A CUB newer than the toolkit.
    ),
    error(
        "ninja-missing",
        r"Ninja is required to load C\+\+ extension",
        r"unable to find a build program corresponding to 'Ninja'",
        r"Could not detect Ninja v\d",
        *missing_program(r"ninja"),
    ),
    error(
        "openmp-not-found",
        r"\(message\): Could NOT find OpenMP",
        r"OpenMP (?:library|runtime) (?:could not be|was not|not) found",
        *missing_header(r"omp\.h")[1:],  # Not from MSVC, which has it whenever INCLUDE is set.
        r"unsupported option '-fopenmp'",
        r"(?:cannot find|library not found for) -l(?:omp|gomp|iomp5)",
        *missing_link_library(r"libiomp5md|vcomp|libomp"),
    ),
    warning("openmp-not-found", r"Could NOT find OpenMP", unless="succeeded", leads_to="openmp-needed"),
    error(
        "build-out-of-memory",
        r"Killed signal terminated program",
        r"internal compiler error: Killed",
        r"已杀死 signal terminated program",
        r"(?:cc1plus|cc1): out of memory",
        r"virtual memory exhausted",
        r"(?:cicc|ptxas|cudafe\+\+|gcc)''? died (?:due to|with) signal 9",
        r"ld terminated with signal 9",
        r"unable to execute command: Killed",
        r"error C(?:1060|1076|1002|3859)",
        r"error LNK1102",
        r"catastrophic error: out of memory",
        r"ptxas fatal : Memory allocation failure",
        r"Killed process \d{1,8} \((?:cicc|cc1plus|ptxas|nvcc)\)",
    ),
    guess("build-out-of-memory", r"Killed", needs=("compile-failed",), line=r"(?:^|\d) *Killed(?:\s*$|  )"),
    guess("build-out-of-memory", r"LLVM ERROR: out of memory", r"FAILED: \[code=137\]", needs=("building",)),
    error(
        "build-isolation-no-torch",
        r"No module named '?torch(?:'|(?![\w.]))",
        r"Unable to pre-compile ops without torch installed",
        needs=("isolated-build setup-script",),
    ),
    guess(
        "build-isolation-no-torch",
        r"Could not find a package configuration file provided by 'Torch'",
        needs=("build-dependencies-installed",),
    ),
    error("build-isolation-no-torch", r"depends on 'torch', but doesn't declare it as a build dependency"),
    error(
        "git-submodules-missing",
        *missing_header(_VENDORED_HEADERS),
        r"(?:Did you (?:forget to)? run|Please run|Try running|you need to run):? '?git submodule update",
        r"submodule not found\. Did you forget",
        r"(?:third[_-]?party|3rdparty|external|extern|dependencies|submodules)/[\w/.-]{1,60} does not contain a "
        r"CMakeLists\.txt",
        r"Directory '[^']{0,80}submodules/[^']{1,60}' is not installable",
        r"submodules/[\w.-]{1,60} does not appear to be a Python project",
        r"csrc/(?:cutlass|composable_kernel)[\w/.]{0,40} is missing",
        r"pocketfft (?:headers|directory) not found",
    ),
    error(
        "pytorch-library-missing",
        r"\(message\): Cannot find (?:XNNPACK|cpuinfo|sleef|onnx|gloo|pthreadpool|google benchmark library)",
        r"Cannot find source file: /usr/include/fp16\.h",
    ),
    error(
        "system-protobuf-patched",
        r"caffe2/proto/\w{1,20}\.pb\.cc[:\d]{1,12} error: (?:constexpr declaration of|redeclaration 'constexpr)",
    ),
    error(
        "torch-api-removed",
        *missing_header(_REMOVED_HEADERS),
        rf"identifier '{_REMOVED_NAMES}' is undefined",
        rf"error: '{_REMOVED_NAMES}' (?:was not declared|does not name a type)",
        rf"undeclared identifier '{_REMOVED_NAMES}'",
        rf"error C(?:3861|2065): [^:]{{0,6}}{_REMOVED_NAMES}",
        r"torch\.utils\.ffi is deprecated",
        r"'RegisterOperators' is not a member of 'torch::jit'",
        r"(?:conversion function from|cannot convert) 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'",
    ),
    error(
        "bazel-vc-not-found",
        r"Bazel couldn't find a valid Visual C\+\+ build tools",
        r"Visual C\+\+ build tools not found on your machine",
        r"vc_installation_error\w{0,8}\.bat failed",
        r"VCVARSALL\.BAT (?:is)? not found under",
        r"Setting up VC environment variables failed",
    ),
    error(
        "bazel-vc-not-found",
        r"'NoneType' (?:value)? has no (?:field or)? method",
        r"/Tools/MSVC[\d./]{0,16} \(No such file",
        needs=("finding-msvc",),
    ),
    guess("bazel-vc-not-found", r"'NoneType' value has no field or method 'replace'"),
    error(
        "bazel-version-mismatch",
        r"Please (?:downgrade|upgrade) your bazel installation",
        r"project you're trying to build requires Bazel \d",
        r"Current Bazel version is [\w.-]{1,20}[,;] expected at (?:least|most)",
        r"Bazel version [\w.-]{1,20} is not compatible with module",
    ),
    warning(
        "no-gpu-at-build",
        r"No CUDA runtime is found, using CUDA_HOME",
        unless="succeeded compile-failed driver-not-loaded failure",
    ),
    error(
        "source-missing-include",
        rf"identifier '{_FROM_A_HEADER}' is undefined",
        rf"error: '{_FROM_A_HEADER}' (?:was not declared|does not name a type|has not been declared"
        r"|(?:in namespace|is not a member of) 'std')",
        rf"namespace 'std' has no member '{_FROM_A_HEADER}'",
        rf"namespace 'thrust' has no member '{_FROM_THRUST}'",
        r"did you forget to '#include <",
    ),
    error("cuda-vs-integration-missing", r"No CUDA toolset found", r"error MSB4019:.{0,400}?/CUDA [\d.]{3,5}\.props"),
    error(
        "extension-cache-stale",
        r"LNK1(?:104|168):[^/]{0,140}?\w\.pyd",
        r"DLL load failed while importing (?:cuda_utils|__triton_launcher)",
    ),
    # After a build that failed, torch tries to import what is not there.
    guess(
        "extension-cache-stale",
        r"/torch_extensions/[\w/.]{1,120}\.so: cannot open shared object",
        r"No module named '(?:nvdiffrast_plugin(?:_gl)?|upfirdn2d_plugin|bias_act_plugin)'",
        r"DLL load failed while importing (?:nvdiffrast|upfirdn2d|bias_act)_plugin",
        unless="compile-failed",
    ),
    guess("build-isolation-no-torch", rf"No module named '{_BUILD_HELPERS}'", needs=("isolated-build",)),
    guess(
        "build-helper-missing", rf"No module named '{_BUILD_HELPERS}'", needs=("setup-script",), unless="isolated-build"
    ),
    # An isolated build is given setuptools. One that lacks it was not isolated, though uv reports both alike.
    guess("build-helper-missing", r"No module named 'setuptools'", needs=("isolated-build setup-script",)),
    guess("build-helper-missing", *missing_header(r"numpy/\w{1,30}\.h|pybind11/\w{1,30}\.h")),
    error(
        "build-helper-missing",
        r"invalid command 'bdist_wheel'",
        r"Cannot import '(?:setuptools\.build_meta|hatchling\.build|mesonpy|scikit_build_core\.build)'",
    ),
    # These functions exist from compute capability 6.0, so the list of targets holds an older one.
    guess(
        "cuda-arch-list-invalid",
        r"no instance of overloaded function 'atomicAdd' matches the argument list argument types are: \(double",
        r"identifier 'atomic\w{2,4}_(?:block|system)' is undefined",
    ),
    # torch passes options that an older nvcc does not have.
    guess(
        "toolkit-torch-mismatch",
        r"nvcc fatal : Unknown option '-{1,2}(?:generate-dependencies-with-compile|threads|compress-mode)",
    ),
    guess(
        "torch-api-removed",
        r"incomplete type '(?:struct)? THC\w{1,20}",
        r"'TH[CF]\w{1,40}' (?:was not declared|is undefined|does not name a type)",
        r"error: namespace '(?:at|c10|torch)(?:::\w{1,20})?' has no member",
        r"error: '\w{1,60}' is not a member of '(?:at|c10|torch)(?:::\w{1,20})?'",
    ),
    clue("gsplat-failed", r"gsplat/.{0,600}?AttributeError: 'NoneType' object"),
    fact("toolkit-not-found", r"No CUDA toolkit found\. gsplat will be disabled", needs=("gsplat-failed",)),
    # Each project words its search for the toolkit, and its check of the version, in its own way.
    guess(
        "toolkit-not-found",
        r"(?:CUDA_HOME|CUDA_PATH|CUDA_ROOT)'? (?:environment variable|env var)? (?:is|was)? not (?:set|found|defined)",
        r"(?:(?:can't|cannot|could not|couldn't|unable to|failed to) (?:find|locate|detect|auto-detect)) (?:the"
        r"|a)? CUDA (?:toolkit|root|include|installation|path|home|compiler)",
        line=ERROR_LINE,
    ),
    guess("toolkit-too-old-for-gpu", r"(?:SM_? \d[\d.x]{1,4}|Blackwell|Hopper) (?:GPUs?)? requires? CUDA (?:>=)? 1\d"),
    guess("toolkit-torch-mismatch", r"Error: CUDA 1\d\.\d or (?:higher|later|newer) is required to build"),
)
