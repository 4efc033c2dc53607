#!/usr/bin/env bash
# Train both networks of a hand model further, on a GPU, from the labels that label.sh wrote.
#
# usage: train.sh START WORK [options of handrot train]
# It writes WORK/model.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
start=$1 work=$2 labels=$2/labels
shift 2

python -m handrot train \
    "$labels"/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
    --weights 35,27,6,5,5,6,3,3,7,0.5,2.5 --model "$start" --output "$work/model.safetensors" \
    --steps 8000 --batch-size 128 --scene-size 384 --echo --optimiser muon \
    --learning-rate 3e-4 --head-learning-rate 4.5e-4 --weight-decay 0.05 \
    --no-freeze-statistics --no-freeze-depthwise --anchoring 0 --mining-rounds 0 --int8-share 0 \
    --no-validation "$@"
