# Every target sets up what it needs in $(VENV), given Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
BUILD_INPUTS := pyproject.toml constraints.txt $(wildcard setup.py) $(shell find backends -name '*.[ch]')

.NOTPARALLEL:
.PHONY: serve test test-all test-gpu lint openapi fuzz constraints

# Arguments go in ARGS: make serve ARGS="--port 9000"
serve: $(VENV)/.installed
	exec $(BIN)/opverify serve $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(ARGS)

# The base tests come first, before any outside library is installed. tfjs-wasm needs Node.js and npm.
test-all: test $(VENV)/.installed-frameworks
	$(BIN)/python -m pytest tests/frameworks $(ARGS)

# Uses the CUDA builds of JAX and PyTorch, and the Triton, that $(PYTHON) already has.
test-gpu:
	PYTHONPATH=app:backends:$$PYTHONPATH OMP_NUM_THREADS=2 $(PYTHON) -m pytest tests/accelerator -n 8 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/opverify openapi | diff -u openapi/openapi.json - \
		|| { echo "openapi/openapi.json is stale: run make openapi"; exit 1; }

openapi: $(VENV)/.installed
	$(BIN)/opverify openapi > openapi/openapi.json

fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m tests.api.fuzz

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[dev,frameworks]'
	build/pins/bin/pip list --format=freeze --exclude opverify --exclude pip --exclude setuptools \
		| sed 's/+.*//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Python 3.11 or later is needed: make PYTHON=python3.11 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-test: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $(VENV)/.installed $@

$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $(VENV)/.installed $(VENV)/.installed-test $@

$(VENV)/.installed-frameworks: $(BUILD_INPUTS) backends/opverify_backends/tfjs/package-lock.json | $(BIN)/python
	$(INSTALL) $(shell grep '^torch==' constraints.txt)
	$(INSTALL) --editable '.[test,frameworks]'
	$(BIN)/python -m opverify_backends.tfjs
	touch $(VENV)/.installed $(VENV)/.installed-test $@
