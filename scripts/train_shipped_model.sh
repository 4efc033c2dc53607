#!/usr/bin/env bash
# Train a model on the shipped model's data. docs/model-card.md describes the sets.
#
# usage: train_shipped_model.sh DATA VALIDATION LANDMARK_MODEL OUTPUT [options of handrot train]
# RANKS=N trains on N GPUs. After a kill, the same command resumes.
set -euo pipefail
[ $# -ge 4 ] || { sed -n '4,5s/^# //p' "$0" >&2; exit 2; }
data=$1 validation=$2 landmarks=$3 output=$4
shift 4

labels=${output%.*}.labels
sets=(oxford stanford har closeup signs gloves rooms)
weights=37,33,8,6,9,5,2
files=()
for set in "${sets[@]}"; do
    file=$labels/$set.jsonl
    files+=("$file")
    [ -f "$file" ] && continue
    python -m handrot label "$data/$set" --keep-boxes --knuckles "$landmarks" \
        --output "$file.part" --overwrite
    case $set in
    # Every picture in these sets shows a hand: where no label is sure, the teacher missed it.
    closeup | signs | gloves) sed -i.all '/"score": 1.0/!d' "$file.part" && rm "$file.part.all" ;;
    esac
    mv "$file.part" "$file"
done

python -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node "${RANKS:-1}" \
    -m -- handrot train "${files[@]}" --weights $weights --mining-rounds 0 \
    --validation "$validation" --output "$output" "$@"
