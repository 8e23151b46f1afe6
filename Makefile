# Options go in ARGS, as in: make run ARGS="--env smoke"
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
INSTALLED := $(VENV)/.installed
PIP_INSTALL := $(VENV)/bin/python -m pip install --constraint constraints.txt $(PIP_ARGS)

export PATH := $(abspath $(VENV))/bin:$(PATH)

# Huge pages for malloc, where glibc and the kernel offer them. The benchmarks do without, as a plain command does.
run test lint: export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1

.PHONY: run test lint bench results mlflow viz install

run: install
	$(VENV)/bin/kedro run $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: install
	$(VENV)/bin/python -m benchmarks $(ARGS)

results: install
	$(VENV)/bin/python -m benchmarks.results $(ARGS)

mlflow: install
	$(VENV)/bin/kedro mlflow ui $(ARGS)

viz: install
	$(VENV)/bin/kedro viz run $(ARGS)

install: $(INSTALLED)

# The pip that comes with Python 3.11 is much slower to resolve these.
# simglucose pins Gymnasium 0.29.1, yet runs on 1.x. Its extra brings the rest of what it imports.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) pip
	$(PIP_INSTALL) --editable ".[dev]"
	$(PIP_INSTALL) --no-deps simglucose
	touch $@
