#!/usr/bin/env bash
# Installs the last commit in three ways, and runs the main job outside the checkout after each.
# Run `make dist` first. This fetches TensorFlow three times and compiles the library twice.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

new_environment() {
  rm -rf venv
  "${PYTHON:-python3}" -m venv venv
}

install_and_run() {
  echo "== pip install $1"
  venv/bin/pip install --no-compile --verbose "$1" >pip.log 2>&1 || { tail -n 40 pip.log; exit 1; }
  grep -h 'tf-octet: ' pip.log || true
  venv/bin/pip check
  rm -rf job && mkdir job && cp "$root/tools/installed_job.py" job
  (cd job && ../venv/bin/python installed_job.py) 2>&1 | tee job.log | tail -n 20
  if grep -i autograph job.log; then exit 1; fi
}

keeps_tensorflow_cpu() {
  if venv/bin/pip show --quiet tensorflow 2>/dev/null; then
    echo "tensorflow was installed over tensorflow-cpu"
    exit 1
  fi
}

wheel=$(echo "$root"/dist/*manylinux*.whl)
new_environment
CXX=false NVCC=false install_and_run "${wheel}[tensorflow,serve]"
venv/bin/tf-octet info | grep sm_80
version=$(venv/bin/pip freeze | sed -n 's/^tensorflow==//p')

new_environment
venv/bin/pip install --quiet --no-compile "tensorflow-cpu==$version"
install_and_run "$wheel"
keeps_tensorflow_cpu

# This build must use the TensorFlow that is there, and fetch no other.
venv/bin/pip uninstall --quiet --yes tf-octet
install_and_run "$root"/dist/*.tar.gz
grep -q "tf-octet: compiling against .* in $scratch/venv/" pip.log
keeps_tensorflow_cpu

new_environment
install_and_run "git+file://$root"
echo "All the installs work."
