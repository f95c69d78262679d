PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest -q -n 2 --dist loadgroup
# Where the slow tests' servers, model and agents are kept.
export TRIMTAB_LAB ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/trimtab/lab
# Tests start many processes, and each would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lab clients lint fuzz bench

run: $(VENV)/.run
	$(BIN)/trimtab serve $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

# A test whose program `make lab` has not installed is skipped, and says so.
test-slow: $(VENV)/.all
	$(PYTEST) -m slow $(ARGS)

lab:
	.ci/lab "$(TRIMTAB_LAB)"
	.ci/promtool "$(TRIMTAB_LAB)"
	.ci/agents "$(TRIMTAB_LAB)"
	.ci/chromium

clients: $(VENV)/.all

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev
	HYPOTHESIS_PROFILE=long $(BIN)/pytest -q -n 2 -m hypothesis $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m tests.bench $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("trimtab needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

# The tests import a small part of these libraries, so Python compiles that part on first use.
$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e '.[dev]'
	@touch $@ $(VENV)/.run

$(VENV)/.all: $(VENV)/.dev
	$(INSTALL) --no-compile -e '.[aws,clients,deploy,dev,otel]'
	@touch $@
