#!/usr/bin/env bash
# Train a hand model's refiner further, on a CPU, from the labels that label.sh wrote.
#
# usage: train_refiner.sh START TEACHER WORK
# It writes WORK/small.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# = 3 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
start=$1 teacher=$2 work=$3 here=$(dirname "$0")

[ -f "$work/trained.safetensors" ] || python "$here/train_refiner.py" \
    "$work"/labels/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
    --weights 32 24 5 5 5 7 4 3 10 1 4 --model "$start" --teacher "$teacher" \
    --steps 12000 --minutes 46 --output "$work/trained.safetensors"
python "$here/average_refiners.py" "$start" "$work/trained.safetensors" \
    "$work"/labels/{oxford,stanford,closeup,gloves}.jsonl --output "$work/small.safetensors"
