#!/bin/bash
# Installs handrot, without CUDA kernels, beside its oldest or newest dependencies, and runs tests.
# It needs uv, and keeps its environments in build/versions, or in HANDROT_VERSIONS_DIR.
#
# usage: scripts/check-versions.sh newest|oldest|oldest-core PYTHON [pytest arguments]
#
# `oldest` takes the floors of the build tools, the dependencies and the extras. The extras raise
# torch's floor, so `oldest-core` leaves them out: give it tests that need none, such as tests/ops.
set -euo pipefail
cd "$(dirname "$0")/.."
versions=${1:?newest, oldest or oldest-core} python=${2:?a Python, by version or path}
shift 2
venv=${HANDROT_VERSIONS_DIR:-$PWD/build/versions}/$versions

case $versions in
  newest | oldest)
    extras=(--extra knuckles --extra ray --extra train)
    packages=(".[knuckles,test]" setuptools) # for torch.compile
    ;;
  oldest-core)
    extras=(--extra bench) # for torchvision, which the tests compare with
    packages=(. hypothesis pytest scikit-image scikit-learn setuptools shapely torchvision)
    ;;
  *) echo "$0: expected newest, oldest or oldest-core, got $versions" >&2 && exit 2 ;;
esac

uv venv --quiet --clear --python "$python" "$venv"
source "$venv/bin/activate"
pins=()
if [ "$versions" != newest ]; then
  floors=(uv pip compile --quiet --resolution lowest-direct --only-binary :all:)
  "${floors[@]}" pyproject.toml "${extras[@]}" -o "$venv/floors.txt"
  sed -n '/^requires =/,/^]/p' pyproject.toml | grep -o '"[^"]*"' | tr -d '"' |
    "${floors[@]}" - -o "$venv/build-floors.txt"
  pins=(--constraints "$venv/floors.txt" --build-constraints "$venv/build-floors.txt")
fi
uv pip install "${pins[@]}" --refresh-package handrot -C cmake.define.HANDROT_CUDA=OFF "${packages[@]}"

unset PYTHONPATH
python scripts/check_installed.py
python -m pytest "$@"
