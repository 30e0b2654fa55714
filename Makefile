PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.has-base  ## Diagnose a real job, and show what its fix gained
	@$(BIN)/gpuwhy demo

test: $(VENV)/.has-test  ## Run the tests; those that need a GPU, PyTorch, a browser or Prometheus skip without it
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(VENV)/.has-lint  ## ruff, mypy and import-linter; mypy needs the torch, nas and cluster extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
