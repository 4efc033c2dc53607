#!/usr/bin/env bash
# Train the shipped landmark network on a GPU, from the sets that prepare.sh makes.
#
# usage: train.sh HANDS MEDIAPIPE_TFLITE VALIDATION OUTPUT_FOLDER STAGE [options of handrot train]
# The stages, in order, are teacher, relabel, student and final. The student needs neither of the
# first two, and can run beside them. The last one writes OUTPUT_FOLDER/final.safetensors.
set -euo pipefail
[ $# -ge 5 ] || { sed -n '4,6s/^# //p' "$0" >&2; exit 2; }
hands=$1 mediapipe=$2 validation=$3 output=$4 stage=$5
shift 5
device=${DEVICE:-cuda}
mkdir -p "$output"

train() {
    local labels=$1
    shift
    python -m handrot train --landmarks "$hands"/{photos,closeups}/"$labels".jsonl \
        "$hands/rendered/labels.jsonl" "$hands/not-hands/boxes.jsonl" --weights 46,24,24,6 \
        --validation "$validation" --device "$device" --output "$output/$stage.safetensors" "$@"
}

# The teacher's points are averaged with MediaPipe's. One process would leave the GPU mostly idle.
relabel() {
    local folder=$hands/$1 part jobs=()
    split --number "l/$2" -d --additional-suffix .jsonl "$folder/mediapipe.jsonl" "$folder/part"
    for part in "$folder"/part??.jsonl; do
        python -m handrot label "$part" --keep-boxes --model accurate --device "$device" \
            --landmarks "$output/teacher.safetensors" --threads 2 --overwrite --output "$part.new" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
    cat "$folder"/part??.jsonl.new >"$folder/both.jsonl"
    rm "$folder"/part??.jsonl*
}

case $stage in
teacher) train mediapipe --imagenet large --batch-size 128 --steps 9000 --minutes 4.7 "$@" ;;
relabel)
    relabel closeups 3 &
    relabel photos 6
    wait %1
    ;;
student) train mediapipe --mediapipe "$mediapipe" --compile --steps 12000 --minutes 3.2 "$@" ;;
final)
    train both --model "$output/student.safetensors" --compile --steps 40000 --minutes 7.5 \
        --batch-size 256 --optimiser muon --learning-rate 8e-4 --head-learning-rate 1.2e-3 \
        --weight-decay 0.03 --anchoring 0 --no-freeze-depthwise --int8-share 0.05 --seed 1 "$@"
    ;;
*) echo "the stage is teacher, relabel, student or final, got $stage" >&2 && exit 2 ;;
esac
