PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)-lowest

.PHONY: demo test test-lowest bench

demo: $(VENV)/.plain
	$(BIN)/isotrope demo

test: $(VENV)/.dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# The tests, with each dependency but torch at the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST)/.dev
	$(LOWEST)/bin/pytest $(TESTS)

# For some rows only: make bench ROWS="embeddings patches"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(LOWEST)/bin/python:
	$(PYTHON) -m venv $(LOWEST)

# pip installs torch, because uv ignores the settings by which pip may find a CPU build.
# A newer pyparsing warns about the oldest matplotlib, and warnings fail the tests.
$(LOWEST)/.dev: pyproject.toml | $(LOWEST)/bin/python
	$(LOWEST)/bin/python -m pip install --quiet uv $$(grep -om1 'torch==[0-9.]*' $<)
	$(LOWEST)/bin/uv pip compile $< --python $(LOWEST) --resolution lowest-direct --no-deps \
		$(addprefix --extra=,codecs excel hdf5 dask onnx faiss) > $(LOWEST)/floors.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/floors.txt \
		--editable ".[dev]" "pyparsing<3.3"
	@touch $@
