PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SOURCES := pyproject.toml CMakeLists.txt vendor/rl-tools/SHA256 \
	$(shell find bindings scripts python -type f -not -path '*/__pycache__*' -not -name _core.pyi)
CPP = $(shell find benchmarks bindings python tests -name '*.h' -o -name '*.cpp' -o -name '*.cuh')

# Each kind of build keeps a folder under build/, so a change recompiles only what it touches.
BUILD = $(INSTALL) --no-build-isolation . --config-settings build-dir=build/$(1)/{wheel_tag}
# So that ccache, where it is installed, serves every checkout from one cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := true

.PHONY: train test nvcc lint format api sanitize clang arm64 macos fuzz bench learning clean

train: $(VENV)/.package $(VENV)/.extra-sweep  ## ARGS="--seeds 10 --plot curve.png"
	$(BIN)/python -m rltools_py.examples.ppo $(ARGS)

WITH_NVCC := $(if $(shell command -v nvcc),$(VENV)/.extra-test-cuda)
# The libraries that the tests compile are kept between runs. (nvcc reads a variable named LIBRARIES.)
TEST_LIBRARIES ?= $(CURDIR)/build/libraries
WORKERS ?= auto
PYTEST = RLTOOLS_PY_CACHE="$(TEST_LIBRARIES)" $(BIN)/python -m pytest --numprocesses=$(WORKERS) --maxprocesses=4 --dist=worksteal

test: $(VENV)/.package $(VENV)/.extra-test $(WITH_NVCC)
	$(PYTEST) -m "not nvcc" $(ARGS)

nvcc: $(VENV)/.package $(VENV)/.extra-test $(WITH_NVCC)
	$(PYTEST) -m nvcc tests/test_cuda_toolchain.py $(ARGS)

lint: $(VENV)/.package $(VENV)/.extra-test $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	cp $(VENV)/lib/python*/site-packages/rltools_py/_core.pyi python/rltools_py/
	$(BIN)/mypy
	$(BIN)/python scripts/api_reference.py --check

api: $(VENV)/.package $(VENV)/.extra-test $(VENV)/.extra-lint
	$(BIN)/python scripts/api_reference.py

format: $(VENV)/.extra-lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP)

# Python itself is not instrumented, so the runtime is preloaded, and its leaks are not ours.
# The compiler of C++ environments and exports runs without it, and several times faster.
sanitize: $(VENV)/.package $(VENV)/.extra-test
	$(call BUILD,sanitize) --no-deps --upgrade --target build/sanitize/site-packages \
		--config-settings cmake.define.RLTOOLS_PY_SANITIZE=ON --config-settings install.strip=false \
		--config-settings cmake.define.RLTOOLS_PY_INSTRUCTION_SETS=$$($(BIN)/python -c \
			"from rltools_py import _native; print(_native.INSTRUCTION_SET)")
	CXX="env -u LD_PRELOAD $(CXX)" \
		PYTHONPATH=$(CURDIR)/build/sanitize/site-packages ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(PYTEST) -m "not unsanitized and not nvcc" --capture=sys $(ARGS)

# A library's name does not cover the compiler, so clang's have a folder of their own.
clang: TEST_LIBRARIES := $(CURDIR)/build/clang/libraries
clang: $(VENV)/.package $(VENV)/.extra-test $(WITH_NVCC)
	CXX=clang++ RLTOOLS_PY_WERROR=ON $(call BUILD,clang) --no-deps --upgrade --target build/clang/site-packages
	CXX=clang++ PYTHONPATH=$(CURDIR)/build/clang/site-packages $(PYTEST) -m "not nvcc" $(ARGS)

arm64: $(VENV)/.package
	scripts/test_arm64.sh $(BIN) $(ARGS)

macos: $(VENV)/.package $(VENV)/.extra-compiler
	scripts/compile_for_macos.sh $(BIN)

fuzz: $(VENV)/.package $(VENV)/.extra-test
	$(BIN)/python tests/fuzzing.py 600
	$(BIN)/python tests/tracing/test_random_writes.py 300
	PYTHONPATH=tests $(BIN)/python -m tracing.test_random_functions 300

# gymnax asks for an older Gymnasium, of which the benchmarks need nothing.
bench: $(VENV)/.package $(VENV)/.extra-bench
	$(INSTALL) --no-deps gymnax
	$(BIN)/python -m benchmarks $(ARGS)

learning: $(VENV)/.package $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks.learning $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: $(SOURCES) | $(VENV)/.extra-build $(VENV)/.extra-plot
	@echo "Building rltools_py; the first time, this takes a few minutes."
	$(call BUILD,release) --no-compile
	@touch $@

# An extra's packages alone: asking pip for ".[extra]" would build the package again.
$(VENV)/.extra-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) "tomli; python_version < '3.11'"
	$(BIN)/python scripts/extra_requirements.py $* > $@.txt
	$(INSTALL) --requirement $@.txt
	@touch $@

.PRECIOUS: $(VENV)/.extra-%
