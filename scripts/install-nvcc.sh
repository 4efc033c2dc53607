#!/bin/bash
# Installs NVIDIA's compiler from PyPI, which is all of the CUDA toolkit that handrot's build needs.
#
# usage: scripts/install-nvcc.sh FOLDER; then export CUDACXX=FOLDER/nvidia/cu13/bin/nvcc
set -euo pipefail
# Not a later 13, because a driver cannot compile portable code that is newer than itself.
"${PYTHON:-python}" -m pip install --quiet --target "$1" \
  nvidia-cuda-{nvcc,crt,runtime,cccl,culibos}=="13.0.*" nvidia-nvvm=="13.0.*"
# nvcc links against lib64, and the wheels have only lib.
ln -sfn lib "$1/nvidia/cu13/lib64"
