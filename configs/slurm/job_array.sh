#!/bin/bash
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=02:00:00
#SBATCH --requeue
#
# PCA as SLURM job arrays, without dask: fit each shard, merge the models, score each shard.
#
#     configs/slurm/job_array.sh submit SHARDS.txt FOLDER K
#
# SHARDS.txt has one input (a path, a glob or a URL) a line. FOLDER gets model.zarr, and
# scores/N.zarr for line N. Submitting again finishes what is missing and keeps the rest.
set -euo pipefail

step=$1 shards=$2 folder=$3 components=$4

shard() {
    sed -n "${SLURM_ARRAY_TASK_ID}p" "$shards"
}

queue() {
    sbatch --parsable --kill-on-invalid-dep=yes "${@:2}" "$0" "$1" "$shards" "$folder" \
        "$components" | cut -d';' -f1
}

count=$(grep -c '' "$shards")
case $step in
submit)
    fits=$(queue fit --array="1-$count")
    merged=$(queue merge --dependency="afterok:$fits")
    queue transform --array="1-$count" --dependency="afterok:$merged"
    ;;
fit)
    # Covariance summaries merge exactly. Only the summary matters, so one component will do.
    streampca fit "$(shard)" -o "$folder/shards/$SLURM_ARRAY_TASK_ID.zarr" \
        -k 1 --method covariance --no-scores
    ;;
merge)
    # By number and not by a glob, so that a missing shard is an error.
    models=()
    for number in $(seq "$count"); do models+=("$folder/shards/$number.zarr"); done
    streampca merge "${models[@]}" -o "$folder/model.zarr" -k "$components"
    ;;
transform)
    streampca transform "$folder/model.zarr" "$(shard)" -o "$folder/scores/$SLURM_ARRAY_TASK_ID.zarr"
    ;;
*)
    echo "The first argument must be submit, fit, merge or transform." >&2
    exit 2
    ;;
esac
