#!/usr/bin/env bash
# Make the shipped landmark model from the prototype and the sets that prepare.sh makes.
#
# usage: train_on_cpu.sh HANDS PROTOTYPE KEYPOINTS OUTPUT
set -euo pipefail
[ $# = 4 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
hands=$1 prototype=$2 keypoints=$3 output=$4
here=$(dirname "$0") start=${output%.*}.start.safetensors trained=${output%.*}.trained.safetensors

sets=("$hands"/{photos,closeups}/mediapipe.jsonl "$hands"/{rendered/labels,not-hands/boxes}.jsonl)
[ -f "$start" ] || python "$here/adopt_prototype.py" "$prototype" "${sets[@]}" \
    --weights 50 32 15 3 --validation "$keypoints/photos" --output "$start"
[ -f "$trained" ] || python -m handrot train --landmarks --model "$start" "${sets[@]}" \
    --weights 50,32,15,3 --device cpu --steps 9000 --anchoring 0 --no-validation \
    --learning-rate 7e-5 --head-learning-rate 3e-4 --weight-decay 0 --output "$trained"
python "$here/average_models.py" "$start" "$trained" "${sets[@]}" --weights 50 32 15 3 \
    --validation "$keypoints"/{photos,signers} --output "$output"
