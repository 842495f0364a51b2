#!/usr/bin/env bash
# Rewrites the image's pinned requirements from pyproject.toml. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
    uv pip compile --quiet --no-header --no-annotate --only-binary :all: \
        --python-version 3.13 --python-platform x86_64-manylinux_2_36 "$@"
}

pin pyproject.toml --extra plot --extra cuda13 --upgrade -o docker/requirements-gpu.txt
pin pyproject.toml --extra plot --constraint docker/requirements-gpu.txt -o docker/requirements-cpu.txt
echo hatchling | pin - --upgrade -o docker/requirements-build.txt
