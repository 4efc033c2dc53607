#!/usr/bin/env bash
# Label the detector's training sets into WORK/labels. docs/model-card.md describes the sets.
#
# usage: label.sh DATA CLONES WORK
# After a kill, the same command resumes.
set -euo pipefail
[ $# = 3 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
data=$1 clones=$2 work=$3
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
    python -m handrot label "$folder" --threads 4 --quiet --resume \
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
label "$sets/gestures" --need-hand --model accurate --threshold 0.2 &
# Some animals are held by a person, so what the model is sure of there is marked doubtful.
for set in animals faces crops; do
    label "$sets/$set" "" --no-landmarks --threshold 0.65 --sure 1 &
done
for job in $(jobs -p); do wait "$job"; done
