# Each target sets up what it needs in .venv. Stamp files there record what is installed.
PYTHON ?= python3
BIN := .venv/bin
MANUAL := $(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual
GPU_SUITES := control_flow data_types operators qnn run_time_values

.PHONY: test fuzz fuzz-readers endurance test-install conformance pytorch-operators pytorch-models test-cuda docs demo bench bench-pytorch bench-gpu
.NOTPARALLEL:

test: .venv/test.installed
	docker/install-system.sh
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(MANUAL)
	$(BIN)/pytest -n 2

# Damaged inputs for each reader, on fresh seeds. `make test` tries a few.
fuzz-readers: .venv/test.installed
	$(BIN)/python tests/fuzz/reader_fuzz.py

endurance: .venv/test.installed
	$(BIN)/python benchmarks/endurance.py

# Installs a wheel, and the last commit by its git URL, into fresh environments.
test-install: .venv/test.installed
	$(BIN)/pytest -m install tests/driver

# All of onnx's node tests. `make test` runs a sample of them.
conformance: .venv/test.installed
	$(BIN)/python tests/conformance/node_tests.py --jobs 2 --table

# All of PyTorch's operator samples, and whole models by every route. `make test` runs a few.
pytorch-operators: .venv/test.installed
	$(BIN)/python tests/pytorch_import/operator_samples.py --jobs 2

pytorch-models: .venv/test.installed
	$(BIN)/python tests/pytorch_import/model_list.py

# The operator tables and programs on a GPU, real or emulated. `make test` runs a sample of them.
test-cuda: .venv/test.installed
	$(BIN)/pytest -n 2 --cuda tests/onnx_import tests/fuzz/test_differential.py $(patsubst %,tests/relay/test_%.py,$(GPU_SUITES))

# The manual, in build/manual/index.html. A broken link is an error.
docs: .venv/docs.installed
	$(MANUAL)

# Random graphs on fresh seeds: make fuzz [COUNT=1000] [DURATION=600] [SEED=7] [TARGET=cuda] [THOROUGH=1]
fuzz: .venv/test.installed
	PYTHONPATH=tests/cuda:tests/relay $(BIN)/python tests/fuzz/fuzz.py $(COUNT:%=--count %) \
		$(DURATION:%=--seconds %) $(SEED:%=--seed %) $(if $(TARGET),--target "$(TARGET)") \
		$(if $(THOROUGH),--thorough)

demo: .venv/demo.installed
	$(BIN)/python examples/sentence_similarity.py

bench: .venv/bench.installed
	$(BIN)/python benchmarks/compare.py

bench-pytorch: .venv/bench.installed
	$(BIN)/python benchmarks/pytorch.py

bench-gpu: .venv/test.installed
	PYTHON=$(BIN)/python benchmarks/gpu.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
