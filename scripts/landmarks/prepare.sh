#!/usr/bin/env bash
# Make the landmark network's training sets, which docs/landmarks.md describes.
#
# usage: prepare.sh DATA CLONES RIG MEDIAPIPE_TFLITE HANDS
set -euo pipefail
[ $# = 5 ] || { sed -n '4s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 rig=$3 mediapipe=$4 hands=$5
here=$(dirname "$0")

PYTHONPATH=$here/.. python "$here/collect_hands.py" "$data" "$clones" "$hands"
# Rendering needs the poses of only some hands.
for boxes in "$hands"/{photos/stanford,closeups/*}/boxes.jsonl; do
    awk 'NR % 5 == 0' "$boxes" >"${boxes%/*}/some.jsonl"
done
python -m handrot label "$hands"/*/*/some.jsonl --keep-boxes --threads 1 --output "$hands/poses.jsonl"
render=(python "$here/render_hands.py" --mediapipe "$mediapipe" --poses "$hands/poses.jsonl"
    --backgrounds "$data"/{rooms,har})
"${render[@]}" --count 16000 "$rig" "$hands/rendered/general"
"${render[@]}" --count 5000 --end-on --seed 2 "$rig" "$hands/rendered/end-on"
"${render[@]}" --count 1200 --flat --seed 1 "$rig" "$hands/flat"
python -m handrot label "$hands"/held-out/*/boxes.jsonl --keep-boxes --mediapipe "$mediapipe" \
    --output "$hands/held-out/mediapipe.jsonl"
