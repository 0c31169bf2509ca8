#!/bin/bash
# Put Windows Python, torchrig's dependencies and real Windows wheels of torch and Triton under .cache/wine,
# for the tests marked `wine`. It needs wine, micromamba, ld, the locale sources (Debian's `locales`),
# and Python 3.11 or later with pip.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=${TORCHRIG_TEST_WINE:-$root/.cache/wine}
stamp=$(cat "$0" "$root/pyproject.toml" | sha256sum)
[ "$(cat "$home/ready" 2>/dev/null)" = "$stamp" ] && exit 0
mkdir -p "$home"
cd "$home"
export WINEPREFIX=$home/prefix WINEARCH=win64 WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml='

if [ ! -e python/python.exe ]; then
    micromamba create --quiet --yes --platform win-64 --channel conda-forge --prefix "$home/python" python=3.11
    # A cross-install leaves pure-Python packages in a Unix layout, whose lib/ would hide Lib/.
    cp -r python/lib/python3.11/site-packages/. python/Lib/site-packages
    rm -r python/lib python/bin
fi

# Wine takes code page 936 from a Chinese locale, which must exist for it to read Chinese file names as well.
mkdir -p locales
localedef --inputfile zh_CN --charmap UTF-8 locales/zh_CN.UTF-8

quietly() { "$@" </dev/null >/dev/null 2>&1; }
quietly wine wineboot --init
quietly wine winecfg -v win10
wineserver --wait

# uv.exe needs this DLL, which Wine 8 lacks. It only forwards to Wine's own random numbers.
prng=prefix/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -e "$prng" ]; then
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >prng.def
    ld -m i386pep --shared -e 0 prng.def -o "$prng"
fi

windows_install() {
    python3 -m pip install --quiet --no-compile --upgrade --only-binary=:all: --platform win_amd64 \
        --python-version 3.11 --target "$@" 2>&1 | { grep -v -e '^WARNING: Location' || true; }
}
python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    <"$root/pyproject.toml" >requirements.txt
# pip judges markers as this machine would, so what a dependency needs only on Windows is named here.
windows_install python/Lib/site-packages --requirement requirements.txt colorama
mkdir -p python/Scripts
cp python/Lib/site-packages/bin/uv.exe python/Scripts
windows_install stack --no-deps torch==2.6.0 torchvision==0.21.0 'triton-windows>=3.2,<3.3'
windows_install stack numpy pillow filelock fsspec jinja2 networkx setuptools sympy==1.13.1 typing-extensions
echo "$stamp" >ready
