"""The sample that stands for a law is judged, and lengthened if it has not mixed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax.base import Stream
from depjax.streams import Reference
from depjax.sweeps import reference

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
PROBLEM = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)


class Langevin(Stream):
    """An autoregression towards N(3, 1) from 0, with the relaxation time 1/rate."""

    rate: float

    def init(self, key):
        return jnp.zeros(())

    def step(self, key, state, params):
        noise = jnp.sqrt(self.rate * (2 - self.rate)) * jax.random.normal(key)
        state += self.rate * (3 - state) + noise
        return state, state


def mean(problem, law, params):
    return -problem.mean_gradient(law, 0.0)


def run(stream, **options):
    methods, sizes = {"a": dj.sgd(0.1)}, {"seeds": 1, "samples": 1} | options
    return dj.sweep(PROBLEM, stream, methods, {"mean": mean}, **sizes)


@pytest.mark.slow
def test_a_slow_sample_is_lengthened_and_a_quick_one_is_left_alone():
    node = run(Langevin(dj.Axis("rate", [0.5, 1e-3])))["a"]
    quick, slow = node["mean"].values.ravel()
    assert quick == pytest.approx(float(Reference(Langevin(0.5)).law()[0].mean()), abs=1e-6)
    assert abs(Reference(Langevin(1e-3)).law()[0].mean() - 3) > 0.2
    assert node.attrs["reference_check"] == "holds"
    assert abs(slow - 3) < 3 * node.attrs["reference_error"] < 0.1


@pytest.mark.slow
def test_a_users_own_reference_is_lengthened_too():
    node = run(Reference(Langevin(1e-3), size=1024))["a"]
    assert abs(node["mean"].item() - 3) < 3 * node["mean_floor"].item() < 0.3


class TwoModes(Stream):
    def init(self, key):
        return 3.0 * jax.random.rademacher(key)

    def step(self, key, state, params):
        return state + jax.random.normal(key), state


@pytest.mark.slow
def test_a_sample_that_never_mixes_stops_the_run_unless_no_measure_uses_it(tmp_path):
    stream = Reference(TwoModes(), size=512, burn_in=8, thin=8)
    with pytest.raises(ValueError, match="has not mixed.*standard deviations.*law"):
        run(stream, out=tmp_path / "out.nc")
    assert not list(tmp_path.iterdir())
    measures = {"w": dj.theory.Parameters()}
    node = dj.sweep(PROBLEM, stream, {"a": dj.sgd(0.1)}, measures, seeds=1, samples=1)["a"]
    assert "reference_check" not in node.attrs and "w_floor" not in node.coords


class Scaled(Stream):
    scale: float

    def init(self, key):
        return ()

    def step(self, key, state, params):
        return self.scale * jax.random.normal(key, (16,)), state


@pytest.mark.slow
def test_the_floor_is_the_error_that_the_sample_puts_into_a_measure():
    """At the true minimiser 0, the gradient under N samples has the length σ·√(d/N)."""
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(16), smoothness=1.0)
    measures = {"g": dj.GradientMapping(), "w": dj.theory.Parameters()}
    stream = Reference(Scaled(dj.Axis("scale", [1.0, 5.0])), burn_in=0, thin=1)
    node = dj.sweep(problem, stream, {"a": dj.sgd(1e-9)}, measures, seeds=2, samples=2)["a"]
    expected = np.array([1.0, 5.0]) * (16 / 4096) ** 0.5
    assert node["g_floor"].dims == ("scale",) and "w_floor" not in node.coords
    assert np.all((node["g_floor"] > expected / 2) & (node["g_floor"] < 1.5 * expected))


@pytest.mark.slow
def test_an_exact_law_beside_a_sampled_one_has_a_floor_of_zero():
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(16))
    streams = dj.Axis("law", {"exact": dj.IID(np.eye(16)), "sampled": Scaled(1.0)})
    node = dj.sweep(problem, streams, {"a": dj.sgd(0.1)}, {"f": dj.Objective()}, seeds=2, samples=2)
    exact, sampled = node["a"]["f_floor"].values
    assert exact == 0 < sampled < 1


@pytest.mark.parametrize("stream", [Scaled(0.0), Reference(Scaled(1.0), size=3)])
@pytest.mark.slow
def test_a_constant_stream_and_a_tiny_sample_are_judged_too(stream):
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, 0.0)
    node = dj.sweep(problem, stream, {"a": dj.sgd(0.1)}, {"f": dj.Objective()}, seeds=1, samples=1)
    assert node["a"].attrs["reference_check"] == "holds"


def test_a_jitted_step_does_not_make_the_law_depend_on_the_parameters():
    class Jitted:
        def init(self, key):
            return 0.0

        @staticmethod
        @jax.jit
        def step(key, state, params):
            return jax.random.normal(key), state

    result = dj.sweep(
        PROBLEM, Jitted(), {"a": dj.sgd(1e-6)}, {"f": dj.Objective()}, seeds=1, samples=1
    )
    assert result["a"]["f"].item() == pytest.approx(0.5, abs=0.05)


RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(64, 64, 64, 20))  # runs, times, the steps of a leap, features


@pytest.mark.parametrize(
    ("steps", "has_mixed"),
    [
        (NOISE, True),
        (RNG.standard_cauchy(NOISE.shape), True),
        (1.0 * (NOISE > 3), True),
        (0 * NOISE + np.arange(64)[:, None] % 2, True),
        (NOISE + 3 * (np.arange(64) % 2)[:, None, None, None], False),
        (NOISE + np.linspace(0, 0.5, 64)[:, None, None], False),
        (NOISE * np.inf, False),
    ],
    ids=["white", "heavy", "rare", "periodic", "two modes", "drift", "overflow"],
)
def test_the_verdict_on_a_sample(steps, has_mixed):
    kept = np.concatenate([run[:, phase] for phase, run in enumerate(steps)])
    with np.errstate(invalid="ignore"):
        assert reference.diagnose(kept, steps.mean(2)).has_mixed == has_mixed
