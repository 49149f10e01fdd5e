"""Whole sweeps in float32 go where they go in float64, however little of each step is left."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax.methods import MCSAG, RMISO, SRMM
from depjax.prox import GroupLasso, Intersection, NuclearBall, NuclearNorm, PSDCone

RNG = np.random.default_rng(0)
START = 100 + RNG.normal(size=40) / 10
SPACING = np.spacing(np.float32(100))
PLAIN, ADAM = dj.Gradient(dj.sgd, learning_rate=1e-3), optax.adam(1e-3, eps=1.0)
REGULARIZERS = {
    "free": None,
    "ball": dj.Ball(np.linalg.norm(START)),
    "box": dj.Box(0.0, np.r_[START[:20], np.full(20, 200.0)]),
    "simplex": dj.Simplex(START.sum()),
    "L1": dj.L1(3.0),
    "SquaredL2": dj.prox.SquaredL2(0.03),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def error_in_spacings(method, regularizer, targets, samples, start=START):
    """The distance between the two precisions' last points, going round the targets."""
    stream = dj.MarkovChain(np.roll(np.eye(len(targets)), 1, 1), targets, start=0)
    problem = dj.Problem(lambda w, x: ((w - x) ** 2).sum() / 2, start, regularizer)
    ends = []
    for x64 in (False, True):
        with jax.enable_x64(x64):
            sizes = {"seeds": 1, "samples": samples, "checkpoints": [samples]}
            result = dj.sweep(
                problem, stream, {"a": method}, {"w": dj.theory.Parameters()}, **sizes
            )
        ends.append(result["a"]["w"].values.reshape(start.shape))
    assert np.abs(ends[1] - start).max() > 1000 * SPACING
    return np.abs(ends[0] - ends[1]).max() / SPACING


@pytest.mark.parametrize("name", ["box", *map(slow, ["ball", "simplex", "L1", "SquaredL2"])])
def test_a_long_step_that_the_regularizer_takes_back_hides_no_stall(name):
    """Each step is some 400 spacings long, and a plain loop ends 500 or more from its limit."""
    push = np.r_[np.full(20, 3.0), np.zeros(20)] if name == "box" else 3.0
    target = START + push + np.random.default_rng(1).normal(size=(1, 40)) / 10
    assert error_in_spacings(PLAIN, REGULARIZERS[name], target, 30_000) < 10


TURN = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
NUDGE = np.array([[0.1, -0.2, 0.05], [-0.2, 0.0, 0.1], [0.05, 0.1, -0.1]])
WIDE_BOX = dj.Box(-200.0, 200.0)


class OwnSet:
    """The nonnegative part of a ball."""

    def __init__(self, radius):
        self.radius = radius

    def project(self, x):
        positive = jnp.maximum(x, 0)
        return positive * jnp.minimum(1, self.radius / jnp.linalg.norm(positive))


# For each regularizer, the method, the start's eigenvalues, and what the target adds to them.
FACTORED_OR_ITERATED = {
    "inside a cone": (PSDCone(), PLAIN, [150, 100, 50], 0),
    "inside a cone, with Adam": (PSDCone(), ADAM, [150, 100, 50], 0),
    "on a cone": (PSDCone(), PLAIN, [150, 100, 0], [0, 0, -3]),
    "on a nuclear ball": (NuclearBall(250.0), PLAIN, [150, 100, 0], [3, 3, 1]),
    "nuclear norm": (NuclearNorm(3.0), PLAIN, [150, 100, 50], 3),
    "nuclear norm, low rank": (NuclearNorm(3.0), PLAIN, [150, 100, 0], [3, 3, 1]),
    "inside two sets": (Intersection([WIDE_BOX, dj.Ball(900.0)]), PLAIN, [150, 100, 50], 0),
    "on one of two sets": (
        Intersection([dj.Ball(150.0), WIDE_BOX]),
        PLAIN,
        [100, 100, 50],
        [4, 4, 2],
    ),
    "on a cone, with Adam": (PSDCone(), ADAM, [150, 100, 0], [0, 0, -3]),
    "on a nuclear ball, with Adam": (NuclearBall(250.0), ADAM, [150, 100, 0], [3, 3, 1]),
    "nuclear norm, with Adam": (NuclearNorm(3.0), ADAM, [150, 100, 0], [3, 3, 1]),
    "a group, with Adam": (GroupLasso(6.0), ADAM, [100, 100, 50], [4, 4, 2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FACTORED_OR_ITERATED)
def test_a_prox_that_factors_a_matrix_or_iterates_keeps_small_steps(name):
    regularizer, method, spectrum, push = FACTORED_OR_ITERATED[name]
    start, target = TURN * spectrum @ TURN.T, TURN * np.add(spectrum, push) @ TURN.T + NUDGE
    assert error_in_spacings(method, regularizer, target[None], 30_000, start) < 10


@pytest.mark.slow
@pytest.mark.parametrize("method", [PLAIN, ADAM], ids=["sgd", "adam"])
def test_two_sets_that_bind_at_once_keep_small_steps(method):
    both = Intersection([REGULARIZERS["ball"], REGULARIZERS["box"]])
    target = START + np.r_[np.full(20, 4.0), np.full(20, 2.0)] + np.cos(np.arange(40)) / 5
    assert error_in_spacings(method, both, target[None], 30_000) < 10


@pytest.mark.slow
def test_adam_on_a_users_set_keeps_small_steps_and_never_leaves_the_set():
    start = np.r_[START[:20], np.zeros(20)]
    target = start + np.r_[np.full(20, 3.0), np.full(20, -1.0)] + np.cos(np.arange(40)) / 5
    own = OwnSet(np.linalg.norm(start))
    assert error_in_spacings(ADAM, own, target[None], 30_000, start) < 10

    problem = dj.Problem(lambda w, x: ((w - x) ** 2).sum() / 2, start, own)
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(problem, dj.IID(target[None]), {"a": ADAM}, measures, seeds=1, samples=3000)
    assert result["a"]["w"].min() == 0


METHODS = {
    "RMISO with a large curvature": RMISO(1000.0),
    "RMISO with a large weight": RMISO(1.0, 1e4),
    "SRMM with a large curvature": SRMM(3e4, decay=0.0),
    "SRMM with a large weight": SRMM(1.0, 0.5, 1e4),
    "MCSAG": MCSAG(1e-3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["free", "ball", "L1"])
@pytest.mark.parametrize("method", METHODS)
def test_methods_that_build_their_point_from_a_table_or_a_centre(method, name):
    targets = START + 0.5 + np.random.default_rng(1).normal(size=(16, 40))
    assert error_in_spacings(METHODS[method], REGULARIZERS[name], targets, 300_000) < 10
