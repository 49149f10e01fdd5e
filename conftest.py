"""Settings shared by the tests and the docstring examples."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Compiling is most of the suite's time, so LLVM optimises less, and there is a cache."""
    gc.set_threshold(100_000, 50, 100)  # JAX's caches hold millions of objects
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        for name, value in [
            ("jax_compilation_cache_dir", folder),
            ("jax_persistent_cache_min_compile_time_secs", 0.3),
        ]:
            jax.config.update(name, value)
            os.environ[name.upper()] = str(value)


@pytest.fixture
def x64():
    """Run the test in float64."""
    with jax.enable_x64():
        yield


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run the test once in each precision."""
    with jax.enable_x64(request.param == "float64"):
        yield jax.numpy.dtype(request.param)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data."""
    if not os.environ.get("DEPJAX_DATA"):
        pytest.skip("DEPJAX_DATA does not point at the real data")
    return Path(os.environ["DEPJAX_DATA"])


@pytest.fixture(autouse=True)
def _examples_write_to_scratch(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
