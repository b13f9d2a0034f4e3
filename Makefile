# Every target does its own set-up, in .venv. Only Python 3.11 or later is needed.

PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
WHEEL_ARCH ?= $(subst arm64,aarch64,$(shell uname -m))
FETCHED := wheels/.fetched-$(shell echo $(sort $(WHEEL_ARCH)) | tr ' ' -)
E2E_FRAMEWORKS ?= pytorch,jax,mpi,mpi4
CHART := charts/grove-backends
RELEASE ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BUILD_WHEEL := $(BIN)/python -m hatchling build --target wheel --directory wheels

.PHONY: test test-slow test-fast soak bench churn lint format generate demo constraints wheels e2e e2e-schedulers
.PHONY: framework-packages e2e-frameworks dist dist-image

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

# What a release has. With RELEASE=0.2.0, the package and the chart must both be at that version.
dist: $(INSTALLED)
	grep -qx 'version = "$(RELEASE)"' pyproject.toml || { echo "pyproject.toml is not at $(RELEASE)"; exit 1; }
	test "$$(grep -cx -e 'version: $(RELEASE)' -e 'appVersion: $(RELEASE)' $(CHART)/Chart.yaml)" = 2 \
		|| { echo "the chart is not at $(RELEASE)"; exit 1; }
	$(BIN)/python -m hatchling build --clean --directory dist
	helm package $(CHART) --destination dist

dist-image:
	$(MAKE) wheels WHEEL_ARCH="x86_64 aarch64"
	mkdir -p dist
	docker buildx build --platform linux/amd64,linux/arm64 --tag grove-backends:$(RELEASE) \
		--output type=oci,dest=dist/grove-backends-$(RELEASE)-image.tar .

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
