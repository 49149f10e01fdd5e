"""A process can compile one program after another without end."""

import subprocess
import sys
from pathlib import Path

import pytest

LIMIT = Path("/proc/sys/vm/max_map_count")
SCRIPT = """
import mmap, sys
import numpy as np
import depjax as dj

held = [mmap.mmap(-1, 1) for _ in range(int(sys.argv[1]))]
for size in range(2, 38):
    problem = dj.Problem(lambda w, x: ((w - x) ** 2).sum(), np.zeros(size), dj.Ball(1.0))
    methods = {"a": dj.Gradient(dj.sgd, learning_rate=0.1)}
    stream = dj.Refresh(np.eye(5, size), 3.0)
    dj.sweep(problem, stream, methods, {"m": dj.MoreauGradient()}, seeds=2, samples=10)
print("finished")
"""


@pytest.mark.slow
def test_compiled_code_does_not_use_up_the_memory_maps():
    """The script starts with 11,000 maps to spare, and its sweeps compile to more than that."""
    if not LIMIT.exists() or (limit := int(LIMIT.read_text())) > 2**17:
        pytest.skip("this system's limit on memory maps is out of reach")
    command = [sys.executable, "-c", SCRIPT, str(limit - 11_000)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr[-500:]
