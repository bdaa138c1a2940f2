PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/sb3-visgen demo

test: .venv/.installed-tests
	$(BIN)/pytest -n 2 --dist worksteal -rs $(ARGS)

lint: .venv/.installed-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[tests]"
	touch $@ .venv/.installed
