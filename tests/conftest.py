"""Most of the quick tests' time goes into forking workers, and a fork costs more with each page of this process."""

import ctypes
import gc
import os
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

import pytest

from tests.project import Project

# Each fork would stop the BLAS threads, and they would spin again after it. Commands under test must see to their own.
with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
    import_module("numpy")

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # imports make many objects and little garbage
    try:
        return (yield)
    finally:
        for module in "encodings.utf_32_le", "gigatoken", "isal.igzip", "simdjson", "xxhash":
            if find_spec(module):
                import_module(module)  # or each forked worker would
        gc.collect()
        gc.freeze()  # a later pass over these objects would copy every page that holds one
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with patch.dict(os.environ, SHARDWRIGHT_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="module", autouse=True)
def _small_process():
    """A tokenizer that was loaded here leaves tens of megabytes, which glibc would keep."""
    gc.collect()
    _trim(0)


@pytest.fixture(scope="module", autouse=True)
def _workers(request):
    suite = request.path.relative_to(request.config.rootpath).parts[1]
    real = suite in ("slow", "peers", "cluster", "runners") or request.node.get_closest_marker("real_workers")
    with pytest.MonkeyPatch.context() as patched:
        if not real and not os.environ.get("REAL_WORKERS"):
            import_module("tests.in_process").run_tasks_here(patched)
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
