# Each target first sets up what it needs: nothing is left running, and only a machine that lacks
# Python or a C compiler is asked for root.
BIN = .venv/bin
SUITES ?= table2 table3

.PHONY: reproduce test lint benchmark setup

reproduce: setup
	$(BIN)/harvest run $(SUITES) --runtime native

# Many tests wait on a server, so three at a time keep two cores busy.
test: setup
	$(BIN)/pytest -m "not timed" --numprocesses 3 --dist worksteal
	$(BIN)/pytest -m timed

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: setup
	PATH="$$PWD/.tools/bin:$$PATH" uv run --frozen --group peers benchmarks/speed.py

setup:
	@scripts/setup
