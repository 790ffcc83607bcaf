PYTHON ?= python3
VENV ?= .venv
REFERENCE := .venv-reference
BIN := $(VENV)/bin
SITE := -c 'import site; print(site.getsitepackages()[0])'

.PHONY: quickstart test lint reference

quickstart: $(VENV)/installed
	$(BIN)/tensorcode train

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The public `tensorcode` package has our import name, so it needs an environment of its own.
# It borrows our libraries, which spares a second PyTorch and keeps comparisons even.
reference: $(REFERENCE)/installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -e '.[dev]'
	touch $@ $(VENV)/installed

$(REFERENCE)/installed: $(VENV)/installed-dev
	$(PYTHON) -m venv $(REFERENCE)
	$(REFERENCE)/bin/python -m pip install -q --no-deps tensorcode==0.4.0a5
	$(BIN)/python $(SITE) > "$$($(REFERENCE)/bin/python $(SITE))/libraries.pth"
	touch $@
