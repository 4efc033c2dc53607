#!/usr/bin/env bash
# Make the shipped hand model from that of handrot 0.1.0. docs/model-card.md describes the sets.
#
# usage: train_on_cpu.sh DATA CLONES START TEACHER WORK
# It writes WORK/model.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# = 5 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 start=$3 teacher=$4 work=$5
here=$(dirname "$0") sets=$work/sets

PYTHONPATH=$here/.. python "$here/collect_pictures.py" "$clones" "$sets"
python -m handrot label "$data/oxford" --model "$start" --keep-boxes --doubt-missed \
    --threshold 0.4 --threads 1 --resume --output "$sets/oxford.jsonl"
python -m handrot label "$sets/gestures" --model "$teacher" --preset fast --threshold 0.2 \
    --threads 1 --resume --output "$sets/gestures.jsonl"

train() {
    python "$here/train_refiner.py" "$start" "$sets/oxford.jsonl" \
        "$data"/{stanford,har,closeup,signs,gloves,rooms} "$sets/gestures.jsonl" \
        --mine "$data"/{stanford,har,rooms} --teacher "$teacher" --steps 9000 \
        --output "$work/model.safetensors" "$@"
}
train --no-hands "$sets"/{animals,faces} --weights 32 26 6 5 5 7 1 5 12 1 --pause 3250
train --no-hands "$sets"/{animals,faces,crops} --weights 30 24 5 5 5 7 2 5 16 1 8
