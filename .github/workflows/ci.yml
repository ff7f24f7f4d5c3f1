name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            constraints.txt
      # PyPI's torch for Linux brings gigabytes of CUDA libraries. scripts/setup.sh keeps the torch that .venv has,
      # and installs what it depends on.
      - name: Install torch for CPUs
        run: |
          python -m venv .venv
          .venv/bin/python -m pip install --no-deps --constraint constraints.txt \
            --index-url https://download.pytorch.org/whl/cpu torch
      - run: .ci/run
