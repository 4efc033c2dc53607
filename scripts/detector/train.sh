#!/usr/bin/env bash
# Train a hand model from ImageNet weights on a GPU, with the labels that label.sh wrote into WORK.
#
# usage: train.sh WORK [options of handrot train]
# It writes WORK/model.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# -ge 1 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
work=$1
shift

python -m handrot train --imagenet small --output "$work/model.safetensors" \
    "$work"/labels/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
    --weights 34,28,6,4,5,4,3,3,8,1,4 --steps 24000 --phases 0,0,1 --grey-share 0.3 \
    --int8-share 0 --mining-rounds 0 --no-validation "$@"
