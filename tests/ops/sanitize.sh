#!/bin/bash
# Runs the op tests under AddressSanitizer and UBSan, on each instruction set. Needs GCC on Linux.
# The instrumented module is built into a copy of the package, in the folder given or a temporary one.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=${1:-$(mktemp -d)}
[ $# -gt 0 ] || trap 'rm -rf "$work"' EXIT

cmake -S . -B "$work/build" -G Ninja -DHANDROT_CUDA=OFF \
  -DHANDROT_SANITIZE=address,undefined,float-cast-overflow \
  -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" >/dev/null
cmake --build "$work/build" --target _cpu --parallel "${JOBS:-2}"
locate="import importlib.util as u, os; print(os.path.dirname(u.find_spec('handrot').origin))"
installed=$(python -c "$locate")
rm -rf "$work/handrot"
cp -r "$installed" "$work/handrot"
cp "$work"/build/cpp/_cpu*.so "$work/handrot"
found=$(PYTHONPATH=$work python -c "$locate")
[ "$found" -ef "$work/handrot" ] || { echo "an editable install hides the copy: $found" >&2; exit 1; }

runtimes="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
for isa in base avx2 avx512; do
  HANDROT_ISA=$isa PYTHONPATH=$work LD_PRELOAD=$runtimes \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
    python -m pytest tests/ops tests/sliding/test_kernels.py -q --capture=sys \
    --ignore tests/ops/test_registration.py \
    -k "not host and not gpu and not opcheck and not first_use"
done
