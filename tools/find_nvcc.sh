#!/usr/bin/env bash
# Prints the path of an nvcc, which it installs under build/ if need be. It prefers the major release
# of CUDA that TensorFlow's wheel uses, so that the kernels need no newer driver than TensorFlow.
# Only conda-forge has that release's compiler as a package.
set -euo pipefail
cd "$(dirname "$0")/.."
major=12

if nvcc --version 2>/dev/null | grep -q "release $major\."; then
  command -v nvcc
elif [[ -x build/cuda/bin/nvcc ]] || { command -v micromamba && micromamba create --quiet --yes \
  --prefix "$PWD/build/cuda" --channel conda-forge cuda-{nvcc-impl,cudart-static}="$major.*"; } >&2; then
  echo "$PWD/build/cuda/bin/nvcc"
elif ! command -v nvcc; then
  "${PYTHON:-python3}" -m pip install --quiet --upgrade --target build/nvcc \
    'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*' >&2
  echo "$PWD/build/nvcc/nvidia/cu13/bin/nvcc"
fi
