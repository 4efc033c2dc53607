#!/usr/bin/env bash
# Train both networks of a hand model further, on a GPU. docs/model-card.md describes the sets.
#
# usage: train.sh DATA CLONES START WORK [options of handrot train]
# It writes WORK/model.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# -ge 4 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
start=$3 work=$4 labels=$4/labels
"$(dirname "$0")/label.sh" "${@:1:4}"
shift 4

python -m handrot train \
    "$labels"/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
    --weights 31,23,5,4,4,5,3,3,14,1,7 --model "$start" --output "$work/model.safetensors" \
    --steps 8000 --batch-size 128 --scene-size 384 --echo --optimiser muon \
    --learning-rate 3e-4 --head-learning-rate 4.5e-4 --weight-decay 0.05 \
    --no-freeze-statistics --no-freeze-depthwise --anchoring 0 --int8-share 0 \
    --grey-share 0.5 --jpeg-share 0.4 --mining-rounds 2 --mining-images 8000 \
    --no-validation "$@"
