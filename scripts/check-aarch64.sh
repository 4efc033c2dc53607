#!/bin/bash
# Cross-compiles the native modules for aarch64 and runs tests on them under qemu, with an aarch64
# Python and torch. For x86-64 Debian 12, with g++-aarch64-linux-gnu, qemu-user-static, cmake, ninja,
# micromamba, and a Python that has pybind11, cython and this checkout's handrot.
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
version=$(<.python-version)

if [ ! -e "$work/ready" ]; then
  rm -rf "$root" "$work"/{site,cmake}
  mkdir -p "$work"
  micromamba create -qy -p "$root/usr" --platform linux-aarch64 -c conda-forge python="$version"
  cp -a /usr/aarch64-linux-gnu/lib "$root" # the cross-compiler's C library
  platforms=(--platform=manylinux{2014,_2_{17..36}}_aarch64)
  python -m pip install -q --no-compile --only-binary :all: --python-version "$version" \
    "${platforms[@]}" --target "$work/site" \
    filelock hypothesis onnxruntime opencv-python-headless pillow pytest pyyaml safetensors \
    scikit-image shapely torch torchvision tqdm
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
  -DCMAKE_CXX_FLAGS="-I$root/usr/include/python$version" \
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
  "$root/usr/bin/python$version" -m pytest -m "not cuda_on_host" "$@"
