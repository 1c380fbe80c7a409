PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-all test-gpu lint install install-dev

run: $(VENV)/.installed  ## the main job, on built-in data
	$(BIN)/tfbptt claims

test: $(VENV)/.installed-dev  ## the quick tests
	$(BIN)/pytest -n 2 -m "not slow"

test-all: $(VENV)/.installed-dev  ## those too that are slow or need a browser or Slurm
	$(BIN)/pytest -n 2 $(PYTEST_ARGS)

# It installs nothing, since a compute node may have no network. Any Python with the libraries does.
test-gpu:  ## on a GPU node: its tests, bench, scale, compare and claims, into one folder
	@PYTHON="$(PYTHON)" VENV="$(VENV)" benchmarks/on_gpu.sh

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

install-dev: $(VENV)/.installed-dev

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test,lint]"
	touch $@
