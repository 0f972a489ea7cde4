# Each target first installs what it needs into .venv. PYTHON=python3.12 picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# Between them, these tests use every dependency.
SHORT_SUITE := hyperjax/optim hyperjax/manifolds/poincare/distances.py \
	tests/nn/test_frameworks.py::test_nnx_moves_points_along_geodesics \
	tests/manifolds/test_operation.py tests/manifolds/test_references.py \
	tests/experiment/test_train.py::test_a_run_learns_and_leaves_the_documented_files \
	tests/experiment/test_formats.py::test_a_work_directory_of_format_1_loads_and_resumes \
	tests/experiment/test_photos.py::test_an_exported_model_runs_without_hyperjax \
	tests/data/test_batches.py::test_streamed_batches_equal_resident_ones \
	tests/data/test_tfds.py::test_prepared_files tests/data/test_layouts.py \
	tests/evaluation/test_ood.py tests/models/test_pretrained.py::test_other_files_are_refused \
	tests/report

.PHONY: demo test test-slow test-oldest lint

demo: $(VENV)/.installed
	$(BIN)/python train.py --config=configs/digits.py

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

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
		"pytest>=9" "pytest-xdist>=3.6" "chex>=0.1.90" "markdown-it-py>=4" "mpmath>=1.3"
	touch $@
