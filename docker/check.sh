#!/usr/bin/env bash
# Builds the image, trains in two fresh containers, and compares the two model files.
#
#     docker/check.sh gpu|cpu [options for the build]
#
# ENGINE is docker (the default) or buildah. DEVICE=cpu checks the gpu image where there is no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

variant=${1:-}
if [[ $variant != gpu && $variant != cpu ]]; then
    echo "usage: docker/check.sh gpu|cpu [options for the build]" >&2
    exit 2
fi
shift
engine=${ENGINE:-docker}
device=${DEVICE:-${variant/gpu/cuda}}
image=gpuboost:$variant

# The image's user may write to the inner folder; the outer one keeps other users out.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
data=$scratch/data
mkdir -m 777 "$data"

# Runs a program in a new container, or with "" the image's entry point.
run() {
    local program=$1 options=(--volume "$data:/data") container status=0
    shift
    if [[ $engine == buildah ]]; then
        program=${program:-$(buildah inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$image")}
        container=$(buildah from --pull-never "$image")
        buildah run "${options[@]}" "$container" -- "$program" "$@" || status=$?
        buildah rm "$container" >/dev/null
        return $status
    fi
    [[ $device == cpu ]] || options+=(--gpus all)
    [[ -z $program ]] || options+=(--entrypoint "$program")
    "$engine" run --rm "${options[@]}" "$image" "$@"
}

"$engine" build --file docker/Dockerfile --build-arg "VARIANT=$variant" --tag "$image" "$@" .

run python -c '
import os, tempfile
import numpy
from sklearn.datasets import load_breast_cancer

assert os.getuid() != 0, "the image runs as root"
os.makedirs(os.environ["CUPY_CACHE_DIR"])
tempfile.TemporaryFile(dir=os.environ["CUPY_CACHE_DIR"])
table = load_breast_cancer()
header = ",".join([*table.feature_names, "benign"])
rows = numpy.column_stack([table.data, table.target])
numpy.savetxt("tumours.csv", rows, delimiter=",", header=header, comments="")
'
run "" info
for name in first second; do
    run "" train tumours.csv --target benign --model $name.json --device "$device" \
        --subsample 0.8 --colsample-bynode 0.5 --seed 7
done
cmp "$data/first.json" "$data/second.json"
echo "The two models are identical: $(sha256sum <"$data/first.json")"
