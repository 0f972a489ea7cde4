# Each target first installs what it needs into .venv. PYTHON=python3.12 picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest

# Between them, these tests use every dependency.
SHORT_SUITE := hyperjax/manifolds hyperjax/optim tests/nn/test_frameworks.py

.PHONY: demo test test-oldest lint

demo: $(VENV)/.installed
	$(BIN)/python train.py --config=configs/digits.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest --numprocesses=2 --dist=loadfile $(SHORT_SUITE)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed

# Each dependency is at its lower bound, or at its oldest release with a wheel for this Python.
$(OLDEST)/.installed: $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--only-binary :all: --no-binary hyperjax --no-binary promise --editable . \
		"pytest>=9" "pytest-xdist>=3.6" "chex>=0.1.90" "equinox>=0.13" "markdown-it-py>=4"
	touch $@
