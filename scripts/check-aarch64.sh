#!/bin/bash
# Cross-compiles the native modules for aarch64 and runs tests on them under qemu, with an aarch64
# Python and torch. For x86-64 Debian 12, with g++-aarch64-linux-gnu, qemu-user-static, cmake, ninja,
# and a Python that has pybind11, cython and this checkout's handrot.
#
# usage: scripts/check-aarch64.sh [pytest arguments]
#
# By default it tests the kernels, and that the detector finds what it finds on the host, in a drawn
# scene and in the photos that HANDROT_PHOTOS lists. Downloads, objects and bytecode are kept in
# build/aarch64, or in HANDROT_AARCH64_DIR. Tests that start another Python cannot run.
set -euo pipefail
cd "$(dirname "$0")/.."
work=${HANDROT_AARCH64_DIR:-$PWD/build/aarch64}
root=$work/root

if [ ! -e "$work/ready" ]; then
  # apt with its own lists and an empty package database leaves the system's alone.
  mkdir -p "$work"/{lists,debs}/partial "$root"
  : >"$work/status"
  apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
    -oDir::State::Lists="$work/lists" -oDir::State::status="$work/status"
    -oDir::Cache::archives="$work/debs" -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache=)
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends \
    python3.11 libpython3.11-dev libstdc++6
  for deb in "$work"/debs/*.deb; do dpkg -x "$deb" "$root"; done
  # The oldest torch that handrot supports, whose aarch64 wheel also brings no CUDA.
  python -m pip install -q --no-compile --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --target "$work/site" \
    --no-deps torch==2.6.0 torchvision==0.21.0
  python -m pip install -q --no-compile --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux2014_aarch64 --target "$work/site" \
    filelock fsspec jinja2 networkx sympy==1.13.1 typing-extensions hypothesis pytest shapely \
    onnxruntime opencv-python-headless pillow pyyaml safetensors scikit-image tqdm
  touch "$work/ready"
fi

# qemu looks for files under the root first. ONNX Runtime crashes on the host's x86 cpuinfo.
mkdir -p "$root/proc"
for number in $(seq 0 $(($(nproc --all) - 1))); do
  printf '%s\t: %s\n' processor "$number" "CPU implementer" 0x41 "CPU architecture" 8 \
    "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
done >"$root/proc/cpuinfo"

# The host's Python drives the build, so the target's headers go first and the files are renamed.
cmake -S . -B "$work/cmake" -G Ninja -DCMAKE_BUILD_TYPE=Release -DHANDROT_CUDA=OFF \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS="-I$root/usr/include/python3.11 -idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
cmake --build "$work/cmake"
rm -rf "$work/package"
mkdir "$work/package"
tar -C python --exclude='*.so' -c handrot | tar -C "$work/package" -x
cmake --install "$work/cmake" --prefix "$work/package"
find "$work/package" -name '*.so' | while read -r module; do
  mv "$module" "${module%.cpython-*}.so"
done

comparison=tests/detector/test_other_machine.py
[ $# -gt 0 ] || set -- tests/ops tests/sliding/test_kernels.py "$comparison" -k "not first_use"
rm -rf "$work/recorded"
if [[ $* == *$comparison* ]]; then
  read -ra photos <<<"${HANDROT_PHOTOS:-}"
  python "$comparison" "$work/recorded" "${photos[@]}"
  export HANDROT_RECORDED=$work/recorded
fi

unset PYTHONDONTWRITEBYTECODE # compiling torch's Python takes minutes under qemu
PYTHONPATH=$work/package:$work/site qemu-aarch64-static -cpu neoverse-n1 -L "$root" \
  "$root/usr/bin/python3.11" -m pytest -m "not cuda_on_host" "$@"
