#!/usr/bin/env bash
# Make the landmark network's training sets, which docs/landmarks.md describes.
#
# usage: prepare.sh DATA CLONES RIG MEDIAPIPE_TFLITE HANDS
set -euo pipefail
[ $# = 5 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 rig=$3 mediapipe=$4 hands=$5
here=$(dirname "$0")

python "$here/collect_hands.py" "$data" "$clones" "$hands"
for set in photos closeups held-out; do
    python -m handrot label "$hands/$set/boxes.jsonl" --keep-boxes --mediapipe "$mediapipe" \
        --output "$hands/$set/mediapipe.jsonl"
done
render=(python "$here/render_hands.py" --mediapipe "$mediapipe"
    --poses "$hands"/{photos,closeups}/mediapipe.jsonl
    --backgrounds "$data"/{rooms,har} "$hands/not-hands")
"${render[@]}" --count 80000 "$rig" "$hands/rendered"
"${render[@]}" --count 1200 --flat --seed 1 "$rig" "$hands/flat"
