"""A method that tells of each step that it takes, and that can press Ctrl-C in the middle."""

import collections
import contextlib
import functools
import os
import signal
import threading
import time

import equinox as eqx
import jax
import pytest

import depjax as dj

STEPS = collections.Counter()
"""The steps taken so far, summed over the cells, for each method's name."""
STRIDE = 5
"""Callbacks are slow, so only one step in so many tells of itself and of the next ones."""
_is_quiet = [False]
_lock, _ctrl_c = threading.Lock(), {"at": None, "seen": threading.Event()}


class Watched(dj.base.Method):
    """SGD with a step of c/√t. A debug callback changes no number, and so no fingerprint."""

    name: str = eqx.field(static=True)
    c: float

    def init(self, problem, params, sample):
        return 0

    def step(self, problem, key, params, count, sample):
        if not _is_quiet[0]:
            tell = functools.partial(jax.debug.callback, functools.partial(_tell, self.name))
            jax.lax.cond(count % STRIDE == 0, tell, lambda *_: None, count, params)
        rate = self.c / (count + 1.0) ** 0.5
        moved = params - rate * problem.gradient(params, sample)
        return problem.regularizer.prox(moved, rate), count + 1


def _tell(name, count, params):
    with _lock:
        STEPS[name] += STRIDE
        if _ctrl_c["at"] == (name, int(count)):
            _ctrl_c["at"] = None
            os.kill(os.getpid(), signal.SIGINT)
            _ctrl_c["seen"].wait(30)
            time.sleep(1)  # longer than a turn, so the block pauses when this call returns


@contextlib.contextmanager
def quietly():
    """Without the callback, a sweep is much quicker and shares its compiled code."""
    _is_quiet[0] = True
    try:
        yield
    finally:
        _is_quiet[0] = False


@contextlib.contextmanager
def ctrl_c_at(name, step):
    """Interrupt the sweep inside when the method of this name first takes this step."""

    def interrupt(*_):
        _ctrl_c["seen"].set()
        raise KeyboardInterrupt

    _ctrl_c.update(at=(name, step), seen=threading.Event())
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, before)
        _ctrl_c["at"] = None


def listing(folder):
    """Every file and folder below `folder`, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
