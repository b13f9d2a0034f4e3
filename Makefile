# Every target does its own set-up, in .venv. Only Python 3.11 or later is needed.

PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
WHEEL_ARCH ?= $(subst arm64,aarch64,$(shell uname -m))
FETCHED := wheels/.fetched-$(shell echo $(sort $(WHEEL_ARCH)) | tr ' ' -)
E2E_FRAMEWORKS ?= pytorch,jax,mpi,mpi4
BUILD_WHEEL := $(BIN)/python -m hatchling build --target wheel --directory wheels

.PHONY: test test-slow test-fast soak bench churn lint format generate demo constraints wheels e2e e2e-schedulers
.PHONY: framework-packages e2e-frameworks

test: MARKERS := not slow and not soak
test-slow: MARKERS := slow and not soak

# Hundreds of processes import the package, and may not be allowed to cache its bytecode.
test test-slow: $(INSTALLED)
	$(BIN)/python -m compileall -q grove_backends
	$(BIN)/python -m pytest -m '$(MARKERS)' --numprocesses 3 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-fast: $(INSTALLED)
	$(BIN)/python -m pytest --fast -rfE --numprocesses 2 $(PYTEST_ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m pytest -m soak --timeout 7200 $(PYTEST_ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks run $(BENCH_ARGS)

churn: $(INSTALLED)
	$(BIN)/python -m benchmarks churn $(BENCH_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

generate: $(INSTALLED)
	$(BIN)/python -m tools.generate

demo: $(INSTALLED)
	$(BIN)/grove-backends demo

# What the Dockerfile installs. After the first run, this and `e2e` download no package.
# WHEEL_ARCH="x86_64 aarch64" fetches for both, and pip in each image takes its own.
wheels: $(FETCHED)
	$(BUILD_WHEEL)

$(FETCHED): $(INSTALLED)
	rm -f wheels/*.whl wheels/.fetched-*
	$(BUILD_WHEEL)
	for arch in $(WHEEL_ARCH); do \
		$(BIN)/python -m pip download --quiet --constraint constraints.txt --dest wheels \
			--only-binary :all: --python-version 3.11 \
			$(foreach glibc,2014 _2_17 _2_28,--platform manylinux$(glibc)_$$arch) \
			wheels/grove_backends-*.whl || exit; \
	done
	touch $@

e2e: wheels
	$(BIN)/python -m pytest e2e/kind --timeout 1500 $(PYTEST_ARGS)

e2e-frameworks: wheels framework-packages
	E2E_FRAMEWORKS=$(E2E_FRAMEWORKS) \
		$(BIN)/python -m pytest e2e/kind/test_frameworks.py --timeout 1500 $(PYTEST_ARGS)

# From conda-forge, on Linux, with micromamba. After the first run, this downloads nothing.
framework-packages: $(patsubst %,build/frameworks/%/.fetched,$(shell echo $(E2E_FRAMEWORKS) | tr , ' '))

build/frameworks/%/.fetched: e2e/kind/frameworks/%.txt
	rm -rf $(@D)
	micromamba create --yes --quiet --override-channels --channel conda-forge --file $< \
		--prefix $(abspath $(@D))/packages --relocate-prefix /opt/framework
	touch $@

# On the cluster that KUBECONFIG names, or with E2E_INSTALL=volcano,kai on a new kind cluster.
e2e-schedulers: $(INSTALLED) $(if $(E2E_INSTALL),wheels)
	$(BIN)/python -m pytest e2e/schedulers --timeout 3600 $(PYTEST_ARGS)

constraints: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	{ head -n 1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
