PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo serve test lint lock

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

serve: $(INSTALLED)
	$(BIN)/tabkiln serve

# Two files at a time, because much of a test is waiting for a server to start or stop.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lock file is a set of constraints, so each platform installs only what it needs.
$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tabkiln needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint requirements.lock --editable '.[dev]'
	touch $@

lock:
	rm -rf build/lock
	$(PYTHON) -m venv build/lock
	build/lock/bin/pip install "$$(grep '^torch==' requirements.lock)" '.[dev]'
	{ echo '# Written by `make lock`.'; \
	  build/lock/bin/pip freeze --exclude tabkiln | sed 's/+.*//'; } > requirements.lock
