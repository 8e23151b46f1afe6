# Options go in ARGS, as in: make run ARGS="--env smoke"
PYTHON ?= python3
VENV ?= .venv
INSTALLED := $(VENV)/.installed

export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test lint bench mlflow viz install

run: install
	$(VENV)/bin/kedro run $(ARGS)

test: install
	$(VENV)/bin/pytest $(ARGS)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: install
	$(VENV)/bin/python -m benchmarks $(ARGS)

mlflow: install
	$(VENV)/bin/kedro mlflow ui $(ARGS)

viz: install
	$(VENV)/bin/kedro viz run $(ARGS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
