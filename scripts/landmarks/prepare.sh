#!/usr/bin/env bash
# Make the landmark network's training sets, which docs/landmarks.md describes.
#
# usage: prepare.sh DATA CLONES RIG MEDIAPIPE_TFLITE HANDS
set -euo pipefail
[ $# = 5 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 rig=$3 mediapipe=$4 hands=$5
here=$(dirname "$0")

label() {
    python -m handrot label "$hands/$1.jsonl" --keep-boxes --mediapipe "$mediapipe" \
        --output "$hands/$2.jsonl"
}

PYTHONPATH=$here/.. python "$here/collect_hands.py" "$data" "$clones" "$hands"
# Rendering needs the poses of only some hands.
awk 'NR <= 20000 && NR % 8 == 0' "$hands/photos/boxes.jsonl" >"$hands/photos/some.jsonl"
awk 'NR % 5 == 0' "$hands/closeups/boxes.jsonl" >"$hands/closeups/some.jsonl"
for set in photos closeups; do label $set/some $set/poses; done
render=(python "$here/render_hands.py" --mediapipe "$mediapipe"
    --poses "$hands"/{photos,closeups}/poses.jsonl
    --backgrounds "$data"/{rooms,har} "$hands/not-hands")
"${render[@]}" --count 60000 "$rig" "$hands/rendered"
"${render[@]}" --count 1200 --flat --seed 1 "$rig" "$hands/flat"
for set in photos closeups held-out; do label $set/boxes $set/mediapipe; done
