# Each target does its own set-up from requirements/. See docs/development.md.
PYTHON ?= python3
BIN := .venv/bin
LOCK := .venv-lock/bin/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
# More processes than cores, since many tests wait.
SERVERLESS := -m pytest -q -ra -m "not external" -n 3 --dist worksteal
FLEET_TEST := tests/fleet/test_once.py::test_the_same_id_on_another_worker_replays_the_stored_result

# The tests start Python hundreds of times, and each start would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help schemas demo check test test-newest lint bench chaos lock stack-up stack-down python

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1|/p' Makefile | awk -F'|' '{printf "%-17s %s\n", $$1, $$2}'

demo: env-demo ## Show an example app answering calls; needs no servers
	@$(BIN)/python -m examples.demo

check: lint ## Lint, and run the tests that need no server; ARGS go to pytest
	$(BIN)/python $(SERVERLESS) $(ARGS)

test: env-test env-gemini env-schemathesis ## Run the tests on real Kafka and Redis; ARGS go to pytest
	@$(BIN)/python -m scripts.run_tests $(ARGS)

test-newest: env-newest ## Run the tests that need no server, and one fleet test, on the newest Python
	.venv-newest/bin/python $(SERVERLESS)
	.venv-newest/bin/python -m scripts.run_tests --no-fallback -n 0 $(FLEET_TEST)

lint: env-test ## Check style, types, imports and that the locks fit pyproject.toml
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy scripts examples benchmarks
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m pip check

bench: env-test ## Measure against the targets and the peers; try ARGS=--help
	@$(BIN)/python -m benchmarks $(ARGS)

chaos: env-test ## Break a fleet under load and check the promises; try ARGS=--help
	@$(BIN)/python -m tests.chaos $(ARGS)

lock: env-lock ## Update requirements/ from pyproject.toml; ARGS=--upgrade for newer versions
	$(LOCK) $(ARGS) pyproject.toml --all-extras --group build --group test -o requirements/test.txt
	$(LOCK) $(ARGS) pyproject.toml --extra dev --extra openai --group build -c requirements/test.txt -o requirements/demo.txt
	$(LOCK) $(ARGS) pyproject.toml --extra mcp --extra otel --extra store -c requirements/test.txt -o requirements/image.txt
	$(LOCK) $(ARGS) --group build -c requirements/test.txt -o requirements/build.txt
	$(LOCK) $(ARGS) --group peers -o requirements/peers.txt
	$(LOCK) $(ARGS) --group gemini -o requirements/gemini.txt
	$(LOCK) $(ARGS) --group schemathesis -o requirements/schemathesis.txt
	$(LOCK) $(ARGS) --group lock -o requirements/lock.txt

schemas: env-test ## Write contracts/schemas/ from the models
	@$(BIN)/python -m scripts.schemas

stack-up: python ## Start Kafka and Redis, and write their addresses to .stack/env
	@$(PYTHON) -m scripts.stack up

stack-down: python ## Stop them and delete their data
	@$(PYTHON) -m scripts.stack down

env-%: python
	@$(PYTHON) -m scripts.environment $*

python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed; name one, as in: make PYTHON=python3.12" >&2; exit 2; }
