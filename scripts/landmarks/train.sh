#!/usr/bin/env bash
# Train the landmark network on a GPU, from the sets that prepare.sh makes.
#
# usage: train.sh HANDS MEDIAPIPE_TFLITE VALIDATION OUTPUT [options of handrot train]
set -euo pipefail
[ $# -ge 4 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
hands=$1 mediapipe=$2 validation=$3 output=$4
shift 4

python -m handrot train --landmarks --mediapipe "$mediapipe" \
    "$hands"/{photos,closeups}/mediapipe.jsonl "$hands/rendered/labels.jsonl" \
    "$hands/not-hands/boxes.jsonl" --weights 44,28,24,4 --steps 30000 --int8-share 0.04 \
    --validation "$validation" --output "$output" "$@"
