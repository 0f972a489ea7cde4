#!/usr/bin/env bash
# Every figure that needs a GPU, unattended:
#
#   benchmarks/gpu.sh CIFAR100_FOLDER OUTLIERS[,OUTLIERS...] [OUTPUT]
#
# Each part writes OUTPUT/NAME.md. One that fails does not stop the rest, and running the script
# again skips those that succeeded and resumes any training.
set -u
data=--config.data.path=$(realpath "${1:?give the folder with train.npz and test.npz}")
outliers=${2:?give outliers, as for eval.py --ood}
output=${3:-runs/gpu}
root=$(dirname "$0")/..
mkdir -p "$output"
status=0

part() {
    local report=$output/$1.md start=$SECONDS
    shift
    [ -e "$report" ] && return
    if python "$@" >"$report.partial"; then
        grep -q '^Stopped by' "$report.partial" && exit 1
        printf '\n%s s for: python %s\n' $((SECONDS - start)) "$*" >>"$report.partial"
        mv "$report.partial" "$report"
    else
        echo "Failed: python $*" >&2
        status=1
    fi
}

for name in exactness head pairwise delta; do
    part "$name" "$root/benchmarks/$name.py"
done
part step "$root/benchmarks/step.py" --torch
part startup "$root/benchmarks/startup.py" --config=cifar100 "$data"

part table1 "$root/sweep.py" --config=cifar100 --variants=linear,unclipped,clipped "$data" \
    --output="$output/table1"
[ -e "$output/table1.md" ] && part robustness "$root/eval.py" --ood="$outliers" --output="$output/robustness" \
    --workdir "$output"/table1/cifar100-*

# Choose the head and r on held-out training images, then test that choice and the linear head.
part tuning "$root/sweep.py" --config=cifar100_best "$data" --output="$output/tuning" \
    --config.data.validation_fraction=0.1 --config.train.epochs=30 \
    --grid.model.head=poincare,busemann --grid.model.clip_radius=1,2,4
if [ -e "$output/tuning.md" ] && chosen=$(python - "$output"/tuning/comparison-*/comparison.json <<'PYTHON'
import json, sys
groups = json.load(open(sys.argv[1]))["groups"]
best = max(groups, key=lambda group: group["validation_accuracy"]["mean"])
print(*(f"--config.{key}={value}" for key, value in best["keys"].items()))
PYTHON
); then
    # shellcheck disable=SC2086  # one word for each flag
    part best "$root/train.py" --config=cifar100_best $chosen "$data" --workdir="$output/best"
    part best_linear "$root/train.py" --config=cifar100_best:linear "$data" \
        --workdir="$output/best_linear"
fi
exit $status
