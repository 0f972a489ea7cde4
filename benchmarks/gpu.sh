#!/usr/bin/env bash
# Every figure that needs a GPU, most valuable first:
#
#   benchmarks/gpu.sh CIFAR100_FOLDER OUTPUT [PART ...]
#
# CIFAR100_FOLDER holds train.npz and test.npz, so no part needs a network, TFDS or Grain. Each part
# writes OUTPUT/PART.md. One that fails does not stop the rest, and running the script again skips
# those that succeeded.
#
# The few-shot parts are eight long runs each, on the folders in CUB and MINI_IMAGENET. Every other
# part is meant to take under five minutes on an H100.
# OUTLIERS names outliers as for eval.py --ood; without it they are noise. FLAGS is added to every
# training command, for a trial at a small size. A trial needs no GPU, and writes to OUTPUT/trial.
set -u
PARTS=(exactness fast-clipped fast-linear fast-unclipped paper-clipped steps best-clipped
    paper-linear paper-unclipped robustness best-linear startup head pairwise delta networks
    fewshot-cub fewshot-mini_imagenet)

folder=${1:?give the folder with train.npz and test.npz}
output=${2:?give a folder for the results}
shift 2
root=$(dirname "$0")/..
read -ra flags <<<"${FLAGS:-}"
flags+=("--config.data.path=$folder")

train() {
    python "$root/train.py" --config="$1" --workdir="$output/$2" "${flags[@]}"
}

fewshot() { # the papers' own recipe at both shots, for each kind of prototype
    [ -n "$2" ] || { echo "Set ${1^^} to the folder of that data set." >&2 && return 1; }
    for shot in 1shot 5shot; do
        python "$root/sweep.py" --config="$1:$shot" --variants=clipped,unclipped,euclidean,sphere \
            --output="$output/$1-$shot" "${flags[@]}" "--config.data.path=$2" || return
    done
}

run() {
    case $1 in
    fast-*) # timed from its start, so it cannot resume
        [ -e "$output/$1" ] && mv "$output/$1" "$(mktemp -d "$output/unfinished-XXXX")"
        python "$root/benchmarks/recipe.py" "$output/$1" "cifar100_fast:${1#*-}" "${flags[@]}" ;;
    paper-*) train "cifar100:${1#*-}" "$1" ;;
    best-*) train "cifar100_best:${1#*-}" "$1" ;;
    fewshot-cub) fewshot cub "${CUB:-}" ;;
    fewshot-mini_imagenet) fewshot mini_imagenet "${MINI_IMAGENET:-}" ;;
    exactness) python "$root/benchmarks/exactness.py" --alone ;;
    steps) python "$root/benchmarks/step.py" --torch ;;
    robustness)
        python "$root/eval.py" ${OUTLIERS:+"--ood=$OUTLIERS"} --output="$output/robustness" \
            --workdir "$output"/fast-*/ ;;
    startup) python "$root/benchmarks/startup.py" --config=cifar100 "${flags[@]}" ;;
    *) python "$root/benchmarks/$1.py" ;;
    esac
}

for part in "$@"; do
    [[ " ${PARTS[*]} " == *" $part "* ]] || { echo "No part $part. There are: ${PARTS[*]}" >&2 && exit 1; }
done
[ $# -gt 0 ] || set -- "${PARTS[@]}"
if [ -n "${FLAGS:-}" ]; then
    output=$output/trial
else # A CPU would take days, and its figures would pass for the GPU's.
    python -c 'import jax, sys
if jax.default_backend() == "cpu": sys.exit("JAX finds no GPU. Set FLAGS for a trial on a CPU.")' || exit
fi
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} # so that hyperjax need not be installed
mkdir -p "$output"
status=0
for part in "$@"; do
    report=$output/$part.md start=$SECONDS
    [ -e "$report" ] && continue
    if run "$part" >"$report.partial"; then
        printf '\nThis part took %s s.\n' $((SECONDS - start)) >>"$report.partial"
        mv "$report.partial" "$report"
    elif [ $? = 143 ]; then
        exit 143
    else
        echo "The part $part failed." >&2
        status=1
    fi
done
exit $status
