#!/bin/bash
# Builds the Windows wheel, installs it and tests it, with a Windows Python under Wine. For x86-64
# Debian 12, with wine, wine64, micromamba, and Python.
#
# usage: scripts/check-windows.sh FOLDER [pytest arguments]
#
# FOLDER keeps Wine, Python and the build for the next run, and gets the wheel in dist/. Without
# pytest arguments, the installed package is checked and the default tests run.
set -euo pipefail
mkdir -p "${1:?usage: $0 FOLDER [pytest arguments]}"
work=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
site=$work/python/Lib/site-packages

unset PYTHONPATH
export LC_ALL=C.UTF-8 WINEPREFIX=$work/wine WINEDEBUG=-all WINEPATH=Z:$work/python/Scripts
# Wine's own C and C++ runtimes, and its account of the processors, are not complete enough for torch.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
export KMP_AFFINITY=disabled
export LINUX_ZIG=$work/zig/ziglang/zig ZIG_GLOBAL_CACHE_DIR=$work/zig-cache
export PIP_NO_COMPILE=0 PIP_NO_WARN_SCRIPT_LOCATION=0 # pip reads these two the other way round

# Through pipes, because Python under Wine cannot start with its output going to a file.
windows_python() { : | wine "$work/python/python.exe" "$@" 2>&1 | cat; }

requirements() {
  python3 -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")'
}

if [ ! -e "$work/ready" ]; then
  rm -rf "$work"/{python,zig,cmake}
  micromamba create -qy -p "$work/python" --platform win-64 -c conda-forge \
    python="$(<.python-version)"
  rm -rf "$work/python/lib" # laid out for Linux, and Wine would confuse it with Lib
  mv "$work"/python/{include,Include} # as Python spells it to the compiler
  wine winecfg -v win10 >/dev/null 2>&1
  # Wine 8 aborts on these two, and Python does without them if they are missing.
  rm "$work/python/DLLs/_wmi.pyd"
  echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$site/wine.pth"
  windows_python -m ensurepip
  requirements | grep -v ziglang >"$work/requirements.txt"
  windows_python -m pip install -q --only-binary :all: -r "Z:$work/requirements.txt" \
    cmake ninja hypothesis onnx onnxscript psutil pycocotools pytest scikit-image scikit-learn \
    shapely supervision timm torchvision

  python3 -m pip install -q --target "$work/zig" "$(requirements | grep -o 'ziglang[^;]*')"
  mkdir "$site/ziglang"
  "$LINUX_ZIG" cc -target x86_64-windows-gnu -O2 -s scripts/zig_under_wine.c \
    -o "$site/ziglang/zig.exe"
  "$LINUX_ZIG" cc -target x86_64-windows-gnu -O2 -s -shared scripts/random_under_wine.c \
    -o "$work/python/bcryptprimitives.dll"
  touch "$work/ready"
fi

rm -rf "$work/dist"
windows_python -m pip wheel --no-deps --no-build-isolation -Cbuild-dir="Z:$work/cmake" \
  --wheel-dir "Z:$work/dist" .
windows_python -m pip install -q --no-deps --force-reinstall "Z:$(echo "$work"/dist/*.whl)"

if [ $# = 0 ]; then
  windows_python scripts/check_installed.py
  set -- tests/{ops,detector,batch,video,sliding,formats} \
    tests/test_{files,model_files,released_files,windows}.py
fi
windows_python -m pytest -m "not cuda_on_host" "$@"
