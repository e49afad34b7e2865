PYTHON ?= python3
INSTALL = .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint

run: .venv/installed
	.venv/bin/python train.py model=mlrl

test: .venv/installed-dev
	.venv/bin/python -m pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed
