PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# The name holds the version, so a new version makes a new environment.
ENVIRONMENT := .venv/python-$(PYTHON_VERSION)
# More processes than two cores have, because the tests on Kafka mostly wait.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal
QUICK_TESTS := smoke or not (kafka or browser or deploy or accuracy or slow)

.PHONY: demo test test-rest test-all lint docs bench venv

demo: .venv/installed-broker
	@$(BIN)/driftwell demo

test: .venv/installed-dev
	$(PYTEST) -m "$(QUICK_TESTS)"

test-rest: .venv/installed-dev
	$(PYTEST) -m "not ($(QUICK_TESTS))"

test-all: .venv/installed-dev
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# The manual as a site in build/site. A broken link fails it.
docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

venv: $(ENVIRONMENT)

$(ENVIRONMENT):
	@python=$$(.ci/find-python) && echo "Creating .venv with $$python" && "$$python" -m venv --clear .venv
	@touch $@

.venv/installed-%: $(ENVIRONMENT) pyproject.toml constraints.txt
	@echo "Installing Driftwell into .venv"
	@$(BIN)/python -m pip install --disable-pip-version-check --only-binary :all: -c constraints.txt -e ".[broker,$*]"
	@touch $@
