"""The command line's cache of compiled programs."""

import os
import subprocess
import sys

import pytest

from depjax.cli import CACHE_BYTES

CONFIG = """
seeds = 2
samples = 10
problem.use = "QuarticBox"
stream = { use = "Refresh", relaxation_time = 4 }
methods.sgd = { optimizer = "sgd", learning_rate = 0.1 }
measures.f = { use = "Objective" }
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
def test_a_full_cache_without_its_time_files_takes_new_programs_and_drops_the_oldest(tmp_path):
    cache = tmp_path / "cache/depjax/compiled"
    cache.mkdir(parents=True)
    for age, name in enumerate(["recent-cache", "old-cache"], start=1):
        (cache / name).touch()
        os.truncate(cache / name, CACHE_BYTES // 2)
        os.utime(cache / name, (10**9 / age, 10**9 / age))
    (tmp_path / "a.toml").write_text(CONFIG)
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run(
        [sys.executable, "-m", "depjax", "run", "a.toml", "--out", "a.nc"],
        cwd=tmp_path,
        env=plain | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    names = {path.name for path in cache.iterdir()}
    assert "recent-cache" in names and "old-cache" not in names
    assert any(name.startswith("jit_") for name in names)
    assert sum(path.stat().st_size for path in cache.iterdir()) <= CACHE_BYTES
