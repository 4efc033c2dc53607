#!/usr/bin/env bash
# Train the landmark network on a GPU, from the labels that label_hands.py wrote into WORK.
#
# usage: train.sh HANDS MEDIAPIPE_TFLITE WORK [options of handrot train]
set -euo pipefail
[ $# -ge 3 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
hands=$1 mediapipe=$2 work=$3
shift 3

python -m handrot train --landmarks --mediapipe "$mediapipe" "$work"/{photos,closeups}.jsonl \
    "$hands"/rendered/{general,end-on}/labels.jsonl "$hands"/not-hands/{stanford,rooms}/boxes.jsonl \
    --weights 48,29,13,7,2,1 --steps 60000 --learning-rate 4e-4 \
    --output "$work/landmarks.safetensors" "$@"
