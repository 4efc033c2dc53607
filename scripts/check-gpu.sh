#!/bin/bash
# On a machine with an NVIDIA GPU and no network: builds handrot, runs its CUDA tests, runs the
# kernels under compute-sanitizer, times everything beside its peers, and prints a table. Each step
# has a time limit, so that the whole takes under five minutes. Logs go to $OUT, or build/gpu-check.
# It needs the packages that docs/cuda.md lists, and installs into a temporary folder.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${OUT:-$PWD/build/gpu-check}
mkdir -p "$logs"
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
export PYTHONPATH=$site
pytest=(python -m pytest -q -p no:cacheprovider)
steps=(build tests memcheck racecheck initcheck synccheck benchmarks)
for name in "${steps[@]}"; do echo "not run" >"$site/$name.result"; done

step() {
  local name=$1 limit=$2 start=$SECONDS status=0 outcome
  shift 2
  timeout --kill-after 2 "$limit" "$@" >"$logs/$name.log" 2>&1 || status=$?
  case $status in
  0) outcome=passed ;;
  124 | 137) outcome="TIMED OUT" ;;
  *) outcome=FAILED ;;
  esac
  printf '%-10s %4d s  %s\n' "$outcome" $((SECONDS - start)) "$(tail -n 1 "$logs/$name.log")" \
    >"$site/$name.result"
  return $status
}

# torch's allocator would hide an overrun, and an unwritten value, inside one of its large blocks.
sanitize() {
  step "$1" 110 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=1 \
    compute-sanitizer --tool "$1" --error-exitcode 1 "${@:2}" -m gpu -k "not graphs"
}

report() {
  local failed=0 name
  for name in "${steps[@]}"; do
    printf '%-11s %s\n' "$name" "$(<"$site/$name.result")"
    grep -q '^passed' "$site/$name.result" || failed=1
  done
  [ -e "$logs/benchmarks.log" ] && sed -n '/handrot beside its peers/,$p' "$logs/benchmarks.log"
  echo "$SECONDS s in all; logs in $logs"
  exit $failed
}

rm -f "$logs/benchmarks.log"
# GPU images come with Python 3.12, which the sources are kept able to run on.
step build 80 python -m pip install --no-index --no-build-isolation --no-deps --target "$site" \
  --ignore-requires-python -C cmake.define.HANDROT_CUDA=ON . || report
# Without this, a machine with no usable GPU would skip every test and look like a pass.
python -c 'import torch, handrot.ops.kernels as kernels
print(torch.cuda.get_device_name(kernels.cuda_device("cuda")), "with torch", torch.__version__)' || report

step tests 110 env OMP_NUM_THREADS=2 "${pytest[@]}" -m gpu -n 6 tests/ops tests/gpu &
for tool in memcheck synccheck; do
  sanitize $tool --kernel-name kns=handrot "${pytest[@]}" tests/gpu/test_{kernels,detector_parts}.py &
done
# This one faults in cuBLAS, which the detector's parts call. Their own kernels share no memory.
sanitize racecheck --kernel-name kns=handrot "${pytest[@]}" tests/gpu/test_kernels.py &
# This one has to watch torch's kernels too, to see them write the inputs.
sanitize initcheck "${pytest[@]}" tests/gpu/test_kernels.py &
wait

step benchmarks 90 "${pytest[@]}" bench/test_cuda.py --threads 4 --seconds 0.3 --benchmark-disable
report
