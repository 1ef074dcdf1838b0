PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo console-demo test lint bench programs constraints

demo: .venv/.core  ## Guard a small shop's tools, and show what happens
	@$(BIN)/python examples/demo.py

console-demo: .venv/.console  ## Serve the console with live traffic and a waiting approval
	@$(BIN)/python examples/console_demo.py

test: .venv/.dev programs  ## Install all that the tests need, and run them
	$(BIN)/pytest -q -rs -n auto --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev programs  ## Install the peers, and print one table
	$(BIN)/python -m benchmarks

programs: .venv/.dev
	@for script in .ci/programs/*.sh; do bash "$$script" || exit 1; done

constraints: $(BIN)/uv  ## Pin the newest versions of all dependencies
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras \
		--group dev --no-header --no-annotate pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --editable . && touch $@

.venv/.console: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --editable ".[console]" && touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable ".[all]" --group dev && touch $@
