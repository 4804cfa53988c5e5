MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PORT ?= 8080
PYTHON ?= python$(shell cat .python-version)

BIN := .venv/bin
# MLRun installs on Python 3.11 alone, so it has an environment of its own. uv finds or fetches that Python.
MLRUN := .venv/mlrun
INSTALL := $(BIN)/uv pip install --quiet
# The tests start many interpreters on few cores. With these they keep bytecode, and idle threads sleep.
SHARING := PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
PARALLEL := --numprocesses 2 --dist loadgroup
URL := http://127.0.0.1:$(PORT)

.PHONY: run test lint

run: $(MLRUN)/installed
	@$(MLRUN)/bin/genai-serving serve --project . '$(MODEL)' --name mymodel --port $(PORT) & server=$$!; \
	trap 'kill $$server 2>/dev/null; wait $$server' EXIT; trap exit INT TERM; \
	until sleep 1; kill -0 $$server 2>/dev/null || exit 1; curl -sf $(URL)/health >/dev/null; do :; done; \
	curl -sS $(URL)/v2/models/mymodel/infer -d '{"inputs": [{"prompt": "What is 1+1?"}]}'; \
	printf '\nStill serving at $(URL). Press Ctrl-C to stop.\n'; \
	wait $$server

test: .venv/installed $(MLRUN)/installed .venv/early-builder
	$(SHARING) $(BIN)/pytest $(PARALLEL) -m 'not mlrun and not gpu'
	$(SHARING) $(MLRUN)/bin/pytest $(PARALLEL) -m mlrun

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/with-uv: .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet uv
	touch $@

.venv/installed: pyproject.toml .venv/with-uv
	$(INSTALL) --python .venv --editable '.[torch,runpod,ray,dev]'
	touch $@

$(MLRUN)/installed: pyproject.toml .venv/with-uv
	$(BIN)/uv venv --quiet --seed --allow-existing --python 3.11 $(MLRUN)
	$(INSTALL) --python $(MLRUN) --editable '.[torch,mlrun,runpod,ray,dev]'
	touch $@

# The tests export models with this too. It lies over MLRun's environment, whose Python and NumPy it needs.
.venv/early-builder: tests/support/early-builder.txt | $(MLRUN)/installed
	rm -rf $@
	$(INSTALL) --python $(MLRUN) --no-deps --target $@ --requirement $<
