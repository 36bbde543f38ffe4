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
  (cd job && ../venv/bin/python installed_job.py)
}

new_environment
install_and_run "$root"/dist/*.whl

# TensorFlow stays, so this build must use that copy and fetch no other.
venv/bin/pip uninstall --quiet --yes tf-octet
install_and_run "$root"/dist/*.tar.gz
grep -q "tf-octet: compiling against .* in $scratch/venv/" pip.log

new_environment
install_and_run "git+file://$root"
echo "All three installs work."
