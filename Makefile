MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PORT ?= 8080
PYTHON ?= python3.11

BIN := .venv/bin
# The tests start many interpreters on few cores. With these they keep bytecode, and idle threads sleep.
SHARING := PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
URL := http://127.0.0.1:$(PORT)

.PHONY: run test lint

run: .venv/installed
	@$(BIN)/genai-serving serve --project . '$(MODEL)' --name mymodel --port $(PORT) & server=$$!; \
	trap 'kill $$server 2>/dev/null; wait $$server' EXIT; trap exit INT TERM; \
	until sleep 1; kill -0 $$server 2>/dev/null || exit 1; curl -sf $(URL)/health >/dev/null; do :; done; \
	curl -sS $(URL)/v2/models/mymodel/infer -d '{"inputs": [{"prompt": "What is 1+1?"}]}'; \
	printf '\nStill serving at $(URL). Press Ctrl-C to stop.\n'; \
	wait $$server

test: .venv/installed .venv/early-builder
	$(SHARING) $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.13.0 --editable '.[torch,mlrun,runpod,ray,dev]'
	touch $@

# The tests export models with this too. It lies over the main environment, and shares its torch.
.venv/early-builder: tests/support/early-builder.txt | .venv/installed
	rm -rf $@
	$(BIN)/pip install --no-deps --target $@ --requirement $<
