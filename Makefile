# Each target first sets up what it needs: nothing is left running, and only a machine that lacks
# Python or a C compiler is asked for root.
BIN = .venv/bin
SUITES ?= table2 table3

.PHONY: reproduce test lint benchmark setup

reproduce: setup
	$(BIN)/harvest run $(SUITES) --runtime native

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: setup
	PATH="$$PWD/.tools/bin:$$PATH" uv run --frozen --group peers benchmarks/speed.py

setup:
	@scripts/setup
