# Each target installs what it needs into $(VENV). PYTHON is 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 8

.PHONY: figures test test-slow lint docs benchmarks
.PRECIOUS: $(VENV)/.has-%

figures: $(VENV)/.has-base
	$(BIN)/depjax reproduce

test: $(VENV)/.has-test
	$(PYTEST) --dist loadfile -m "not slow" --ignore tests/test_docs.py

test-slow: $(VENV)/.has-test
	$(PYTEST) --dist loadfile -m slow --ignore tests/test_docs.py

benchmarks: $(VENV)/.has-bench
	set -e; for name in workloads edit arena sweep scale theory dictionary sampling agents optimizers sparse; do \
		$(BIN)/python experiments/benchmark_$$name.py; \
	done

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy depjax experiments
	$(BIN)/lint-imports

docs: $(VENV)/.has-test $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict
	$(PYTEST) tests/test_docs.py

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".$(if $(filter base,$*),,[$*])"
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("depjax needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
