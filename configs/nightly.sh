#!/bin/sh
# One night of the recipe in docs/nightly.md. It is safe to run again for any night.
# Usage, in the folder that holds frozen.zarr: nightly.sh NIGHT
# Exit status 3 is the drift alarm; the night's work is done all the same.
set -eu
night=${1:?Give the night, such as 2026-03-02}
rows=incoming/$night.parquet
# Each model's scores are kept apart, because they cannot be mixed with another's.
frozen=$(readlink frozen.zarr)
name=$(basename "$frozen" .zarr)

status=0
streampca transform "$frozen" "$rows" -o "scores/$name/$night.zarr" \
    --config "$(dirname "$0")/nightly.toml" || status=$?
[ "$status" -eq 0 ] || [ "$status" -eq 3 ] || exit "$status"
streampca export "scores/$name/$night.zarr" -o "tables/$name/$night.parquet" --quiet

# The candidate knows the rows that it has counted, so a retry adds nothing to it.
next=models/$(date -u +%Y%m%dT%H%M%SZ)-$$.zarr
streampca update candidate.zarr "$rows" -o "$next" --no-scores --quiet
ln -sfn "$next" candidate.zarr
exit "$status"
