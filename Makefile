PYTHON_VERSION := $(shell cat .python-version)
PYTHON := python$(PYTHON_VERSION)
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-warn-conflicts \
	--constraint constraints.txt
EXTRAS := brax,dev,jaxued,kinetix,labelling,language,tensorboard,wandb
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
KINETIX_TESTS := tests/plugins/kinetix

.PHONY: install demo test test-slow test-kinetix docs lint

install: .venv/installed

# --clear replaces an environment that another Python version created.
$(BIN)/python$(PYTHON_VERSION):
	@$(PYTHON) --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || { \
		echo "ladle requires Python $(PYTHON_VERSION), but '$(PYTHON)' is missing or is another version." >&2; \
		echo "Install it, or pass its path: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
		exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/core-installed: pyproject.toml constraints.txt $(BIN)/python$(PYTHON_VERSION)
	$(PIP_INSTALL) --editable .
	touch $@

# kinetix-env's own requirements do not resolve. The kinetix extra lists the packages it imports.
.venv/installed: pyproject.toml constraints.txt $(BIN)/python$(PYTHON_VERSION)
	$(PIP_INSTALL) --editable ".[$(EXTRAS)]"
	$(PIP_INSTALL) --no-deps kinetix-env==3.0.2
	touch .venv/core-installed $@

demo: .venv/core-installed
	$(BIN)/ladle run maze/quickstart

test: install
	$(PYTEST) --ignore $(KINETIX_TESTS) -m "not slow"

test-slow: install
	$(PYTEST) --ignore $(KINETIX_TESTS) -m slow

test-kinetix: install
	$(PYTEST) $(KINETIX_TESTS)

docs: install
	$(BIN)/python -m ladle.cli.manual docs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
