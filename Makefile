# Each target does all its own set-up. VENV may name a virtual environment that already exists.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4
BUILD_REQUIRES := $(shell sed -n '/^requires = /{s/.*\[\(.*\)\]/\1/; s/", /" /g; p}' pyproject.toml)
BUILD_REQUIRES += $(shell sed -n 's/^SUPPORTED = //p' tools/build_backend.py)

.PHONY: library test test-extended docs fuzz record demo dist clean
.NOTPARALLEL:

library: $(VENV)/.tf-octet-tools
	$(BIN)/python setup.py build_ext --inplace

test test-extended record: export TF_OCTET_WERROR = 1
test: library $(VENV)/.tf-octet-extra-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(PYTEST) --dist loadfile -m 'not extended' $(PYTEST_ARGS)

test-extended: library $(VENV)/.tf-octet-extra-dev
	$(PYTEST) --dist loadfile -m extended $(PYTEST_ARGS)

docs: $(VENV)/.tf-octet-extra-dev
	$(BIN)/mkdocs build

MINUTES ?= 30
fuzz: library $(VENV)/.tf-octet-extra-dev
	PYTHONPATH=python:tests $(BIN)/python tests/fuzz/fuzz.py $(MINUTES) $(FUZZ_ARGS)

record: library $(VENV)/.tf-octet-extra-dev
	$(BIN)/python tests/compatibility/record.py

# PHOTOS names a folder to use in place of the sample photos. The shell reads it, so it stays text.
demo: library $(VENV)/.tf-octet-extra-demo
	$(BIN)/python examples/demo.py $${PHOTOS:+"$$PHOTOS"}

# The wheel is built from the sdist, against the TensorFlow in VENV, which it does not bundle.
dist: $(VENV)/.tf-octet-tools
	$(BIN)/python -m pip install --quiet auditwheel build patchelf
	rm -rf dist
	NVCC="$${NVCC:-$$(tools/find_nvcc.sh)}" TF_OCTET_CUDA=1 TF_OCTET_DIST=1 \
	  $(BIN)/python -m build --no-isolation
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --exclude libtensorflow_framework.so.2 \
	  --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

clean:
	rm -rf build dist python/*.egg-info python/tf_octet/ops/libtf_octet.*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.tf-octet-tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(BUILD_REQUIRES)
	touch $@

# Without isolation, so that TensorFlow is installed once and the library is not compiled again.
$(VENV)/.tf-octet-extra-%: pyproject.toml setup.py | library
	$(BIN)/python -m pip install --no-build-isolation --editable '.[$*]'
	touch $@
