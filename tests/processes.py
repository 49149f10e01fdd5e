"""Real `depjax run` processes, for the tests that kill them."""

import contextlib
import signal
import subprocess
import sys
import time

import numpy as np

# The user's optimizer sleeps now and then, so that a run lasts some seconds on any machine.
ALGORITHM = """
import os, time
import jax, jax.numpy as jnp, optax
from scales import SCALE

def nap():
    time.sleep(float(os.environ.get("NAP", 0)))
    return False

def signed(c):
    def update(gradient, count, params=None):
        woke = jax.ShapeDtypeStruct((), bool)
        late = jax.lax.cond(count % 50 == 0, lambda: jax.pure_callback(nap, woke), lambda: False)
        return -SCALE * c * jnp.sign(gradient) / jnp.sqrt(count + 1.0), count + 1 + late
    return optax.GradientTransformation(lambda params: jnp.int32(0), update)
"""
CONFIG = """
seeds = 4
samples = 5000
problem.use = "QuarticBox"
stream = { use = "Refresh", relaxation_time = 4 }
methods.mine = { optimizer = "mine.py:signed", c = { sweep = [0.1, 0.3] } }
measures.f = { use = "RandomIterate", measure = { use = "Objective" } }
"""


def write_project(folder):
    (folder / "mine.py").write_text(ALGORITHM)
    (folder / "scales.py").write_text("SCALE = 1.0\n")
    (folder / "mine.toml").write_text(CONFIG)
    return folder / "mine.toml"


def start(*arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    # A background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def saved_samples(out):
    """How far each saved block has come."""
    counts = []
    for path in sorted(out.with_name(f"{out.name}.state").glob("*.npz")):
        with contextlib.suppress(FileNotFoundError), np.load(path) as file:
            counts.append(int(file["samples"]))
    return counts


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
