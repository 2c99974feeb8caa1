PYTHON ?= python3

.PHONY: stack-up stack-down
stack-up:
	@$(PYTHON) -m scripts.stack up
stack-down:
	@$(PYTHON) -m scripts.stack down
