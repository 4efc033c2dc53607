#!/usr/bin/env bash
# Train both networks of a hand model further, on a GPU. docs/model-card.md describes the sets.
#
# usage: train.sh DATA CLONES START WORK [options of handrot train]
# It writes WORK/model.safetensors. After a kill, the same command resumes.
set -euo pipefail
[ $# -ge 4 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 start=$3 work=$4
shift 4
here=$(dirname "$0") sets=$work/sets labels=$work/labels

if [ ! -d "$sets" ]; then
    PYTHONPATH=$here/..${PYTHONPATH:+:$PYTHONPATH} \
        python "$here/collect_pictures.py" "$clones" "$sets.part"
    mv "$sets.part" "$sets"
fi

# usage: label FOLDER "options of finish_labels.py" [options of handrot label]
label() {
    local folder=$1 finishing=$2 file
    file=$labels/$(basename "$folder")
    shift 2
    [ -f "$file.jsonl" ] && return
    python -m handrot label "$folder" --model "$start" --threads 4 --quiet --resume \
        --output "$file.raw.jsonl" "$@"
    # shellcheck disable=SC2086
    python "$here/finish_labels.py" "$file.raw.jsonl" "$file.jsonl" $finishing
}

mkdir -p "$labels"
label "$data/oxford" --grow --keep-boxes --doubt-missed --threshold 0.4 &
for set in stanford har rooms; do
    label "$data/$set" --grow --keep-boxes &
done
for set in closeup signs gloves; do
    label "$data/$set" "--grow --need-hand" --keep-boxes &
done
label "$sets/gestures" --need-hand --preset accurate --threshold 0.2 &
# Some animals are held by a person, so what the model is sure of there is marked doubtful.
for set in animals faces crops; do
    label "$sets/$set" "" --no-landmarks --threshold 0.65 --sure 1 &
done
wait

python -m handrot train \
    "$labels"/{oxford,stanford,har,closeup,signs,gloves,gestures,rooms,animals,faces,crops}.jsonl \
    --weights 31,23,5,4,4,5,3,3,14,1,7 --model "$start" --output "$work/model.safetensors" \
    --steps 8000 --batch-size 128 --scene-size 384 --echo --optimiser muon \
    --learning-rate 3e-4 --head-learning-rate 4.5e-4 --weight-decay 0.05 \
    --no-freeze-statistics --no-freeze-depthwise --anchoring 0 --int8-share 0 \
    --grey-share 0.5 --jpeg-share 0.4 --mining-rounds 2 --mining-images 8000 \
    --no-validation "$@"
