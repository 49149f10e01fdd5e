"""Each method as users get it, in lanes and fully optimised, against the plain layout."""

import inspect
import os
import subprocess
import sys

import all_methods
import numpy as np
import pytest

from depjax import methods


def test_the_table_has_every_method():
    classes = {name for name in methods.__all__ if inspect.isclass(getattr(methods, name))}
    assert classes <= set(all_methods.every_method())


@pytest.mark.slow
def test_every_method_gives_the_same_numbers_fully_optimised(tmp_path, x64, monkeypatch):
    unset = ("XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR")
    environment = {k: v for k, v in os.environ.items() if k not in unset} | {"JAX_ENABLE_X64": "1"}
    command = [sys.executable, all_methods.__file__, tmp_path / "out.npz", str(8 * os.cpu_count())]
    subprocess.run(command, check=True, env=environment)
    monkeypatch.setenv("DEPJAX_PLAIN_LAYOUT", "1")
    with np.load(tmp_path / "out.npz") as optimised:
        for name, method in all_methods.every_method().items():
            for measure, values in all_methods.sweep_of(method, 6)[["point", "f"]].items():
                np.testing.assert_allclose(optimised[f"{name} {measure}"][:6], values, atol=1e-6)
