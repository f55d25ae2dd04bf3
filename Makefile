PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)-lowest
KERNELS := src/isotrope/_backends/kernels
C_FILES := $(wildcard $(KERNELS)/*.[ch])
# Installing compiles the kernels, if there is a compiler.
PROJECT := pyproject.toml setup.py $(C_FILES)
TOOLS ?= $(VENV)-wheels
PLATFORMS ?= win_amd64 macosx_11_0_x86_64 macosx_11_0_arm64 manylinux_2_17_x86_64 \
	manylinux_2_17_aarch64

.PHONY: demo test test-anndata test-kernels test-lowest test-python test-windows wheels bench

demo: $(VENV)/.plain
	$(BIN)/isotrope demo

# The timeout puts idle BLAS threads to sleep at once, where they would starve the other process.
test: $(VENV)/.dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_THREAD_TIMEOUT=12 $(BIN)/pytest --numprocesses=2 --dist=loadfile
	ISOTROPE_KERNELS=none $(BIN)/pytest -q tests/api/test_hard_data.py

# anndata needs an older pandas than the other tests use, so it is installed apart.
test-anndata: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --upgrade --no-warn-conflicts --target build/anndata anndata
	PYTHONPATH=build/anndata $(BIN)/pytest -q tests/io/formats/test_cells.py -k an_anndata

# The kernels' tests under AddressSanitizer and UBSan, with NEON emulated. Needs GCC and SIMDe.
CHECKED := build/checked
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
test-kernels: $(VENV)/.dev $(patsubst $(KERNELS)/%.c,$(CHECKED)/%.o,$(filter %.c,$(C_FILES)))
	rm -rf $(CHECKED)/isotrope && cp -R src/isotrope $(CHECKED)
	gcc -shared $(SANITIZE) $(filter %.o,$^) -o $(CHECKED)/isotrope/_backends/_kernels.abi3.so
	PYTHONPATH=$(CHECKED) ISOTROPE_KERNELS=neon ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD=$$(gcc -print-file-name=libasan.so) \
		$(BIN)/pytest -q --capture=sys tests/backends/test_compiled.py

$(CHECKED)/%.o: $(KERNELS)/%.c $(filter %.h,$(C_FILES)) | $(BIN)/python
	@mkdir -p $(@D)
	gcc -c -Og -g1 -fPIC -Wall -Wextra -Werror $(SANITIZE) -DEMULATE_NEON $< -o $@ \
		-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"

# The tests, with each dependency but torch and fsspec at the lowest version that is allowed.
test-lowest: $(LOWEST)/.dev
	$(LOWEST)/bin/pytest $(TESTS)

# The tests that need no server or framework, on another Python: make test-python PYTHON=python3.13
test-python:
	$(PYTHON) -m venv --clear build/python
	build/python/bin/python -m pip install --quiet "pip>=25.1"
	build/python/bin/python -m pip install --quiet --no-compile --editable . --group portable-tests
	OPENBLAS_THREAD_TIMEOUT=12 build/python/bin/pytest -q --numprocesses=2 --dist=loadfile $(TESTS)

# The same tests on the Windows wheel, under wine.
test-windows: export PATH := $(abspath $(TOOLS))/bin:$(PATH)
test-windows: wheel-win_amd64
	.ci/wine -m pip install --quiet --force-reinstall --no-deps --no-index --no-warn-script-location \
		dist/*-win_amd64.whl
	.ci/wine -c "from isotrope._backends import _kernels; assert _kernels.variants()"
	OPENBLAS_THREAD_TIMEOUT=12 .ci/wine -m pytest -q $(TESTS)

# A wheel with kernels for each system, in dist/. Each is built from a fresh source archive.
wheels: $(addprefix wheel-,$(PLATFORMS))

wheel-%: $(TOOLS)/.tools
	rm -f dist/*-$*.whl
	ISOTROPE_PLATFORM=$* $(TOOLS)/bin/python -m build --no-isolation

$(TOOLS)/.tools: pyproject.toml
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install --quiet "pip>=25.1"
	$(TOOLS)/bin/python -m pip install --quiet --group wheels
	@touch $@

# For some rows only: make bench ROWS="embeddings patches"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: $(PROJECT) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(PROJECT) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(LOWEST)/bin/python:
	$(PYTHON) -m venv $(LOWEST)

# pip installs torch, because uv ignores the settings by which pip may find a CPU build.
# A newer pyparsing warns about the oldest matplotlib, and warnings fail the tests.
$(LOWEST)/.dev: $(PROJECT) | $(LOWEST)/bin/python
	$(LOWEST)/bin/python -m pip install --quiet uv $$(grep -om1 'torch==[0-9.]*' $<)
	$(LOWEST)/bin/uv pip compile $< --python $(LOWEST) --resolution lowest-direct --no-deps \
		$(addprefix --extra=,codecs excel hdf5 dask onnx faiss) > $(LOWEST)/floors.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/floors.txt \
		--editable ".[dev]" "pyparsing<3.3"
	@touch $@
