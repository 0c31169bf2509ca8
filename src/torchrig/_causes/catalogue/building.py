"""Causes that lie with the CUDA toolkit, the build tools or the source being built."""

from __future__ import annotations

from .model import DOCTOR_FOR_BUILD, Cause

CAUSES = (
    Cause(
        id="build-failed",
        title="a package failed to build from source",
        explanation="The log shows no reason that torchrig knows. An installer builds from source when it finds no "
        "wheel, often because the Python is newer than the release that was asked for.",
        fix="Read the first error of the build, above this line; pip's -v shows it all. To need no build, use the "
        "Python that the project names, or a release that has a wheel: pip's `--only-binary NAME` takes only those.",
        avoid="Searching for the last lines, which are the same for every failed build.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="toolkit-not-found",
        title="the build cannot find nvcc",
        explanation="torch's wheels hold the CUDA libraries but not the compiler. There is no toolkit, or CUDA_HOME "
        "does not name it. A CPU build of torch reports the same, whatever is installed.",
        fix="First make sure that `torch.version.cuda` is not None. Then take a prebuilt wheel, or install a toolkit "
        "of that major version (in Docker, a devel image) and set CUDA_HOME to the folder that holds bin/nvcc.",
        avoid="Listing several folders in CUDA_HOME: it takes one. conda's cudatoolkit package has no compiler.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="toolkit-torch-mismatch",
        title="nvcc and torch have different CUDA versions",
        explanation="An extension must be compiled with the CUDA major version that torch was. A different minor "
        "version normally draws only a warning.",
        fix="Set CUDA_HOME to a toolkit that matches `torch.version.cuda`, with its bin folder first on PATH. Or "
        "install the torch built for your toolkit. If pip fetched a torch of its own for the build, add "
        "--no-build-isolation.",
        avoid="Taking the check out of cpp_extension.py. The driver is not involved, so do not downgrade it.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="toolkit-too-old-for-gpu",
        title="nvcc is older than the GPU that it should compile for",
        explanation="Compute capability 8.6 needs CUDA 11.1, 8.9 and 9.0 need 11.8, and 10.0 and 12.0 need 12.8.",
        fix="Install a toolkit that knows the GPU, and check with `nvcc --version` that it is the one in use. Or "
        "compile for an older architecture with +PTX in TORCH_CUDA_ARCH_LIST. If the message comes from the ptxas "
        "that Triton brings, move to a newer torch and the Triton that pairs with it.",
        avoid="Updating the driver alone, which does not change nvcc, or editing torch's files.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="cuda-dev-files-missing",
        title="CUDA's headers or link libraries cannot be found",
        explanation="The compiler runs, but the toolkit that it was pointed at is absent or partial. conda's cuda-nvcc "
        "and the runtime container images lack most of the headers.",
        fix="Install the whole toolkit, development packages included, and set CUDA_HOME (CUDA_PATH on Windows) to it. "
        "If Triton is what fails on Windows, use a current triton-windows, which includes these files.",
        avoid="Borrowing headers from another CUDA version. /usr/include/linux/cuda.h is an unrelated file.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="cuda-arch-list-invalid",
        title="the list of GPU architectures has an entry that cannot be used",
        explanation="torch takes the targets from TORCH_CUDA_ARCH_LIST, or else from the visible GPUs. One is "
        "misspelt, empty, newer than this torch, or so old that the toolkit has dropped it.",
        fix='Use numbers with a dot and one semicolon between them, as in "7.5;8.6+PTX", and name only the GPUs you '
        "need. If the entry is your GPU's own, use a newer torch for a new GPU, or an older toolkit for an old one.",
        avoid="Commas, names such as sm_86, and a semicolon at the end. In cmd, quotes after the = become part of the "
        "value.",
        commands=DOCTOR_FOR_BUILD,
    ),
    Cause(
        id="no-gpu-at-build",
        title="the build sees no GPU, and was given no target",
        explanation="Without TORCH_CUDA_ARCH_LIST, torch compiles for the GPUs that it sees. `docker build` and login "
        "nodes show it none.",
        fix='Set TORCH_CUDA_ARCH_LIST to the GPUs that will run the code, such as "8.6;9.0". Some projects also need '
        "FORCE_CUDA=1. If this machine should show a GPU, check the driver and the torch build.",
        avoid="Putting a driver into the image, or editing cpp_extension.py.",
    ),
    Cause(
        id="cub-version-conflict",
        title="the source does not fit the toolkit's CUB or Thrust",
        explanation="CUB and Thrust come with the toolkit and change with it. The source was written for another "
        "version of them, or a second copy is on the include path.",
        fix="Unset CUB_HOME. Build a version of the project that supports this toolkit (for CUDA 11.5, PyTorch 1.11 or "
        "later), or use the toolkit that it was written for.",
        avoid="Replacing the cub folder inside the toolkit, which breaks other builds.",
    ),
    Cause(
        id="ninja-missing",
        title="ninja cannot be found",
        explanation="torch runs ninja to build extensions on first use, and looks for it on PATH. A setup.py build "
        "only warns, and goes on more slowly.",
        fix="Install ninja with this interpreter's `-m pip`, and activate the environment, so that its scripts are on "
        "PATH.",
        avoid="Changing `ninja -v` to `ninja --version` in cpp_extension.py. Nothing is compiled after that.",
    ),
    Cause(
        id="openmp-not-found",
        title="the build cannot find OpenMP",
        explanation="The compiler has no OpenMP header or library, or CMake does not know where they are.",
        fix="With Clang, install libomp (libomp-dev on Debian). On Windows, add MKL's include folder to "
        "CMAKE_INCLUDE_PATH and its lib folder to LIB. Remove CMakeCache.txt before configuring again.",
        avoid="KMP_DUPLICATE_LIB_OK, which concerns another error. USE_OPENMP=0 builds, at the cost of CPU speed.",
    ),
    Cause(
        id="build-out-of-memory",
        title="the compilers ran out of memory",
        explanation="ninja starts about one compiler for each core, and a CUDA file can take many gigabytes of RAM.",
        fix="Set MAX_JOBS to between 1 and 4, and compile for your own GPU only. A prebuilt wheel avoids the build.",
        avoid="Trying other CUDA versions. Removing ninja makes every later build slow.",
    ),
    Cause(
        id="build-isolation-no-torch",
        title="the isolated build cannot see your torch",
        explanation="pip and uv build a package in a temporary environment. This package's setup.py imports torch, "
        "which is not there even if you have it.",
        fix="With torch, setuptools and wheel installed in your environment, install the package again with "
        "--no-build-isolation.",
        avoid="Reinstalling torch. Adding torch to the build's requirements compiles against a torch other than yours.",
    ),
    Cause(
        id="build-helper-missing",
        title="the build needs a Python package that is not installed",
        explanation="With --no-build-isolation, or a bare setup.py, nothing installs what the build itself imports.",
        fix="Install the package that is named with this Python, and build again. Most extensions need setuptools, "
        "wheel, packaging, psutil, numpy and ninja.",
        avoid="Dropping --no-build-isolation, after which the build cannot see your torch.",
    ),
    Cause(
        id="git-submodules-missing",
        title="the source's git submodules were not fetched",
        explanation="The project keeps libraries such as CUTLASS or GLM as submodules, and their folders are empty.",
        fix="Fetch the submodules in the checkout. If the source came as a ZIP file, clone it with --recursive.",
        avoid="GitHub's ZIP download, which omits submodules. A system-wide copy of the library may be the wrong "
        "version.",
        commands=(("git", "submodule", "update", "--init", "--recursive"),),
    ),
    Cause(
        id="pytorch-library-missing",
        title="PyTorch's build cannot find a library of the system's",
        explanation="With USE_SYSTEM_LIBS, PyTorch takes cpuinfo, SLEEF, ONNX, XNNPACK and others from the system. It "
        "asks for XNNPACK even with USE_XNNPACK=0.",
        fix="Install the library's development package, such as libxnnpack-dev, or add its prefix to "
        "CMAKE_PREFIX_PATH. `torchrig build --dry-run` lists all that are missing. Or fetch the submodules, unset "
        "USE_SYSTEM_LIBS and remove build/CMakeCache.txt.",
        avoid="Filling the library's submodule, which is not used while USE_SYSTEM_LIBS is on.",
    ),
    Cause(
        id="system-protobuf-patched",
        title="PyTorch treats the system's protobuf as its own copy",
        explanation="USE_SYSTEM_LIBS takes protobuf from the system, but leaves on a patch of the generated headers "
        "that suits only PyTorch's own copy.",
        fix="Set BUILD_CUSTOM_PROTOBUF=0 too, remove build/CMakeCache.txt, and build again. `torchrig build` does so.",
        avoid="Editing the .pb.h files, which the build writes again.",
    ),
    Cause(
        id="torch-api-removed",
        title="the source uses C++ API that torch has removed",
        explanation="The extension was written for an older torch. The TH and THC headers, for one, went in 1.11.",
        fix="Look for a newer release or fork of the extension, or port it to the current ATen API. Failing that, give "
        "it an environment of its own with the torch of its time (1.10 or older for THC).",
        avoid="Copying the old headers into torch. The functions that they declare are gone too.",
    ),
    Cause(
        id="bazel-vc-not-found",
        title="Bazel cannot find Visual C++",
        explanation="Each Bazel release recognises only the Visual Studio versions and layouts of its time.",
        fix="Install the Build Tools version that the project was tested with, and set BAZEL_VC to its VC folder (and "
        "BAZEL_VC_FULL_VERSION to choose a toolset). Run `bazel clean --expunge`, so that Bazel looks again.",
        avoid="Renaming or linking Visual Studio's folder to pass for another year, or changing Bazel's own files.",
    ),
    Cause(
        id="bazel-version-mismatch",
        title="the source needs another Bazel version",
        explanation="Bazel's rules change between releases, so a project accepts only a narrow range of them.",
        fix="Run the build through Bazelisk, which fetches the version in .bazelversion, or install that version.",
        avoid="Widening the accepted range in configure.py. The build then fails later, and less clearly.",
    ),
    Cause(
        id="source-missing-include",
        title="the source counts on a header that it does not include",
        explanation="Older compilers and toolkits brought the header in by the way. GCC 13 no longer does that for "
        "<cstdint>, nor newer CUDA toolkits for <cfloat> and parts of Thrust.",
        fix="At the top of the file that is named, add `#include <cstdint>` for uint32_t and the like, "
        "`#include <cfloat>` for FLT_MAX, or Thrust's header for the function. Or update the project.",
        avoid="Changing the compiler or CUDA for the sake of one line.",
    ),
    Cause(
        id="cuda-vs-integration-missing",
        title="Visual Studio has no CUDA toolset",
        explanation="CMake's Visual Studio generator compiles CUDA through files that the toolkit's installer puts "
        "into Visual Studio. It leaves them out for the Build Tools, and for a Visual Studio installed later.",
        fix="Set CMAKE_GENERATOR=Ninja and build from the x64 Native Tools prompt. Or copy the files in the toolkit's "
        "extras/visual_studio_integration/MSBuildExtensions into Visual Studio's "
        "MSBuild/Microsoft/VC/v170/BuildCustomizations (v160 for 2019).",
        avoid="Setting CUDA_HOME, which this generator does not read.",
    ),
    Cause(
        id="extension-cache-stale",
        title="a module that was built on first use is stale or locked",
        explanation="torch and Triton keep what they compile in a cache. An entry can be left from another Python, "
        "torch or CUDA, or from a build that failed, or be held by a program that is still running.",
        fix="Close the programs that use it, and delete the extension's folder in torch_extensions, or for Triton "
        "~/.triton/cache and the torchinductor folder in the temporary folder. If the new build fails, explain its "
        "output.",
        avoid="Reinstalling the package, which leaves the cache as it is.",
    ),
)
