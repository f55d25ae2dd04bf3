name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  source:
    name: From source, ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install . --group portable-tests
      # Installing forgives a failed compilation, and the tests of the kernels are then skipped.
      - run: python -c "from isotrope._backends import _kernels; assert _kernels.variants()"
      - run: python -m pytest --numprocesses=2 --dist=loadfile

  wheels:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  installed:
    name: The wheel on ${{ matrix.system }}
    needs: wheels
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest, macos-15-intel]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - run: python -m pip install "pip>=25.1"
      # The index is left out, so that only our own wheel can be chosen. Its dependencies follow.
      - run: python -m pip install --no-index --no-deps --find-links dist isotrope
      - run: python -m pip install isotrope --group portable-tests
      - run: python -c "from isotrope._backends import _kernels; assert _kernels.variants()"
      - run: python -m pytest tests/backends tests/api tests/cli
