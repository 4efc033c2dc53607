#!/usr/bin/env bash
# Teach a hand model to see through tints and to find fewer false hands, on two CPU cores.
#
# usage: train_on_cpu.sh DATA CLONES START WORK VALIDATION
# It writes WORK/model.safetensors.
set -euo pipefail
[ $# = 5 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
data=$1 start=$3 work=$4 validation=$5 labels=$4/labels here=$(dirname "$0")

"$here/label.sh" "${@:1:4}"
for network in proposer refiner; do
    python "$here/train_network.py" $network \
        "$labels"/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
        --weights 30 23 5 4 4 6 3 4 14 1 6 --no-hands "$labels"/{rooms,animals,faces,crops}.jsonl \
        --model "$start" --minutes 68 --output "$work/$network.safetensors" &
done
wait
python "$here/join_networks.py" "$work"/{proposer,refiner}.safetensors \
    "$labels"/{oxford,stanford,closeup,signs}.jsonl --svm "$data/oxford" "$validation" \
    --output "$work/model.safetensors"
