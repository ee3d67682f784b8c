PYTHON ?= python3
VENV ?= .venv
MINUTES ?= 10
PYTHONS ?= $(PYTHON)
BIN := $(VENV)/bin
HAS_GPU := $(shell command -v nvidia-smi)

.PHONY: demo test sweep fuzz installs lint gpu bench bench-all bench-gpu fixtures

demo: $(VENV)/.base
	$(BIN)/python examples/gemm.py
	$(BIN)/python examples/attention.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -q

sweep: $(VENV)/.dev
	$(BIN)/pytest -n auto -q -m sweep

fuzz: $(VENV)/.dev
	$(BIN)/python -m fuzz --minutes $(MINUTES)

installs:
	sh tools/install_check.sh $(PYTHONS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: $(VENV)/.dev
	$(if $(HAS_GPU),$(BIN)/pip install -q torch)
	PYTHON=$(BIN)/python sh tools/gpu_check.sh

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks comparison

bench-all: $(VENV)/.bench
	$(BIN)/python -m benchmarks

bench-gpu: $(VENV)/.bench
	$(if $(HAS_GPU),$(BIN)/pip install -q torch)
	$(BIN)/python -m benchmarks gpu

fixtures: $(VENV)/.dev
	$(BIN)/python -m fixtures
	$(BIN)/vyre golden update fixtures -t sm_80 -t sm_90 -t gfx942 -t gfx1100 --dir fixtures/golden --prune
	$(BIN)/pytest -q tests/test_fixtures.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The demo needs the CUDA bindings only where there is a driver to bind to.
$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".$(if $(HAS_GPU),[cuda])"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/.base

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[bench]"
	touch $@
