# Each target first installs what it needs into .venv. PYTHON=python3.13 picks the interpreter.

# The path of Python $(1), or nothing. PYENV_VERSION lets pyenv run a version that is not active.
find-python = $(shell PYENV_VERSION=$(1) python$(1) -c \
	"import ensurepip, sys; print(sys.executable)" 2>/dev/null)

PYTHON ?= $(or $(call find-python,3.12),python3)
OLDEST_PYTHON ?= $(or $(call find-python,3.11),$(BIN)/python)
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest
ONNX := $(VENV)/onnx
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# Between them, these tests use every dependency.
SHORT_SUITE := hyperjax/optim hyperjax/manifolds/poincare/distances.py \
	tests/manifolds/test_operation.py tests/manifolds/test_references.py \
	tests/experiment/test_train.py::test_a_run_learns_and_leaves_the_documented_files \
	tests/experiment/test_formats.py::test_a_work_directory_of_format_1_loads_and_resumes \
	tests/experiment/test_photos.py::test_an_exported_model_runs_without_hyperjax \
	tests/data/test_batches.py::test_streamed_batches_equal_resident_ones \
	tests/data/test_tfds.py::test_prepared_files tests/data/test_layouts.py \
	tests/evaluation/test_ood.py tests/models/test_pretrained.py::test_other_files_are_refused \
	tests/report tests/estimator/test_classifier.py::test_flat_and_unclipped_it_is_logistic_regression

# `flax.nnx` does not import with the newest JAX, so every test file that mentions NNX (and not
# only ONNX) also runs on the oldest releases.
NNX_TESTS = $(shell grep -rliE --include='test_*.py' '(^|[^o])nnx' tests)

.PHONY: demo test test-slow test-oldest test-onnx test-all lint docs

demo: $(VENV)/.installed
	$(BIN)/python train.py --config=configs/digits.py

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

# A skip is a failure here, because no other environment is sure to run the NNX tests.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest --numprocesses=2 --dist=loadfile -rfEs \
		--junit-xml=$(OLDEST)/tests.xml $(SHORT_SUITE) $(NNX_TESTS)
	@! grep -q '<skipped' $(OLDEST)/tests.xml || { echo "No test may be skipped here."; exit 1; }

# The converter's process is in plain mode, which is chosen at import, so there are two runs.
test-onnx: export ONNX_PYTHON = $(abspath $(ONNX))/runtime/bin/python
test-onnx: $(ONNX)/.installed
	$(ONNX)/bin/python -m pytest tests/experiment/test_onnx.py -k "not in_plain_mode"
	HYPERJAX_PLAIN=1 $(ONNX)/bin/python -m pytest tests/experiment/test_onnx.py -k in_plain_mode

test-all: test test-slow test-oldest test-onnx

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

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
$(OLDEST)/.installed: Makefile $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--only-binary :all: --no-binary hyperjax --no-binary promise --editable . \
		"pytest>=9" "pytest-xdist>=3.6" "chex>=0.1.90" "equinox>=0.13" \
		"markdown-it-py>=4" "mpmath>=1.3" "pandas>=2.2.2"
	touch $@

# The extra `onnx` holds JAX and Orbax back. Its files are tested in a second environment, without JAX.
$(ONNX)/.installed: Makefile $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(ONNX)
	$(BIN)/uv pip install --quiet --python $(ONNX) --editable ".[onnx]" "pytest>=9"
	$(BIN)/uv venv --quiet --python $(BIN)/python $(ONNX)/runtime
	$(BIN)/uv pip install --quiet --python $(ONNX)/runtime onnxruntime
	touch $@
