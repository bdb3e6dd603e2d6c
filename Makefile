# Every target sets up the virtual environment it needs, from python3 alone.
#   make test ARGS="-k gzip"      ARGS goes to shardwright run, pytest or the benchmarks
#   make bench CORPORA=/data      where the benchmark corpora are, or will be made

PYTHON ?= python3
CORPORA ?= .cache/corpora
ARGS ?=

DEV := .venv-dev
PEERS := .venv-peers
PROJECT := --system-certs --constraints constraints.txt --editable ".[ray,s3,slurm]" --group test

# uv compiles nothing when it installs, so without a bytecode cache every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chromium docs run strace test test-cluster test-crashes test-installs test-peers test-slow test-workers soak lint bench wheel

run: $(DEV)/.installed
	$(DEV)/bin/shardwright run pipeline.yaml $(ARGS)

# Syncs cost nothing in memory; the slow tests keep the real disk. A container's /dev/shm may be small, or run nothing.
IN_MEMORY = $(shell test -w /dev/shm && ! grep -qs ' /dev/shm .*noexec' /proc/mounts && \
	df -Pk /dev/shm | awk 'NR == 2 && $$4 > 2000000 { print "TMPDIR=/dev/shm" }')

# These start an interpreter for most of their tests, so they wait for test-workers.
SPAWNING := tests/cli/test_commands.py tests/core/custom/test_fingerprints.py \
	tests/runners/test_executors.py tests/runners/test_fresh_workers.py

test: $(DEV)/.installed
	$(IN_MEMORY) $(DEV)/bin/pytest -n auto --dist worksteal -o tmp_path_retention_policy=failed \
		tests --ignore=tests/peers --ignore=tests/slow --ignore=tests/cluster \
		$(if $(REAL_WORKERS),,$(SPAWNING:%=--ignore=%)) $(ARGS)

# The quick tests again, with every task in a worker process.
test-workers:
	REAL_WORKERS=1 $(MAKE) test

test-peers: $(PEERS)/.installed chromium
	$(PEERS)/bin/pytest -n auto --dist loadfile tests/peers $(ARGS)

# The report's page is tested in a browser. Installing one needs root, on Debian.
chromium:
	command -v chromium >/dev/null || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; }

# Syncs are checked in the record of a run's system calls.
strace:
	command -v strace >/dev/null || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends strace; }

test-slow: $(DEV)/.installed strace
	$(DEV)/bin/pytest -n auto --dist worksteal tests/slow --ignore=tests/slow/test_crashes.py $(ARGS)

# Apart from the other slow tests, whose imports would make each of its thousands of forks slower.
test-crashes: $(DEV)/.installed
	$(IN_MEMORY) $(DEV)/bin/pytest -n auto --dist worksteal -o tmp_path_retention_policy=failed \
		tests/slow/test_crashes.py $(ARGS)

# Real Slurm, Ray and S3 servers, in a network namespace that has only loopback. Needs root, on Debian.
test-cluster: $(DEV)/.installed
	tests/cluster/install
	tests/cluster/isolated $(DEV)/bin/pytest tests/cluster $(ARGS)

# The wheel at the lowest and the newest versions that it allows, and on the newest Python. Needs micromamba.
test-installs: $(DEV)/.installed
	.ci/installs $(DEV)

# SOAK seeds the random stops, and the length grows with it.
soak: $(DEV)/.installed
	SOAK=$(or $(SOAK),5) $(DEV)/bin/pytest -n auto --dist worksteal \
		tests/slow/test_crashes.py tests/slow/test_attribute_crashes.py tests/slow/test_edit_sequences.py $(ARGS)

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

docs: $(DEV)/.installed
	$(DEV)/bin/python docs/make_steps.py > docs/steps.md

bench: $(PEERS)/.installed
	$(PEERS)/bin/uv pip install --quiet --python $(PEERS) --system-certs --constraints constraints.txt --group bench
	CORPORA="$(CORPORA)" $(PEERS)/bin/python -m benchmarks $(ARGS)

wheel: $(DEV)/.installed
	$(DEV)/bin/uv build --system-certs --python $(DEV) --build-constraints constraints.txt $(ARGS)

# No torch here, which also proves that the package and its quick tests need none.
$(DEV)/.installed: pyproject.toml constraints.txt
	test -x $(DEV)/bin/pip || $(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --constraint constraints.txt uv
	$(DEV)/bin/uv pip install --quiet --python $(DEV) $(PROJECT) --group lint
	touch $@

# torch comes through pip, which follows the machine's own choice of build (CPU or CUDA); uv ignores pip's settings.
$(PEERS)/.installed: pyproject.toml constraints.txt
	test -x $(PEERS)/bin/pip || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --constraint constraints.txt --no-deps --no-compile uv torch
	$(PEERS)/bin/uv pip install --quiet --python $(PEERS) $(PROJECT) --group peers --group olmo
	$(PEERS)/bin/uv pip install --quiet --python $(PEERS) --system-certs --constraints constraints.txt --no-deps \
		ai2-olmo-core cached-path
	touch $@
