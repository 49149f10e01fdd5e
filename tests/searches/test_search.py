"""`dj.search` against sweeps over wide grids, and against errors whose best constants are known."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax import analysis, plots
from depjax.base import DepjaxWarning, Measure, Reading
from depjax.base.checks import integer, real

QUARTIC = dj.QuarticBox()
STREAM = dj.Refresh(QUARTIC.states, dj.Axis("m", [1, 32]))
MEASURES = {"gap": dj.GradientMapping(squared=True), "f": dj.Objective()}
SIZES = {"seeds": 32, "samples": 4000, "checkpoints": [40, 400, 4000]}


def psgd(constants):
    return dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", constants)))


def trials_of(node):
    return json.loads(node.attrs["trials"])


def tried(node, name):
    return [trial["constants"][name] for trial in trials_of(node)]


@pytest.fixture(scope="module")
def wide():
    methods = {"psgd": psgd(np.geomspace(1e-4, 10, 61))}
    return analysis.tune(dj.sweep(QUARTIC, STREAM, methods, MEASURES, **SIZES), "gap")


@pytest.fixture(scope="module")
def found():
    """The best constants are near 0.05. Both grids are wrong by a factor of 1,000 or more."""
    methods = {"small": psgd([1e-6, 3e-6, 1e-5]), "large": psgd([200.0, 600.0, 2000.0])}
    return dj.search(QUARTIC, STREAM, methods, MEASURES, **SIZES)


@pytest.mark.parametrize("label", ["small", "large"])
@pytest.mark.slow
def test_a_grid_that_is_wrong_by_1000_ends_within_a_fifth_of_a_wide_sweep(wide, found, label):
    best, error = (x["gap"].isel(samples=-1).mean("seed") for x in (wide["psgd"], found[label]))
    assert (error.values <= 1.2 * best.values).all()
    assert not found[label]["on_edge"].any()


def test_the_result_has_the_form_of_a_tuned_sweep(wide, found):
    expected, node = wide["psgd"].to_dataset(), found["small"].to_dataset()
    assert {k: x.dims for k, x in node.variables.items()} == {
        k: x.dims for k, x in expected.variables.items()
    }
    assert node.attrs.items() >= (expected.attrs | {"label": "small"}).items()
    assert node["gap"].attrs == expected["gap"].attrs
    assert found.attrs.keys() == {*wide.attrs, "search", "rounds"}


def test_the_choice_rests_on_the_first_seeds_and_the_others_are_reported(found):
    node = found["large"]
    chosen = node["c"].values.tolist()
    runs = dj.sweep(QUARTIC, STREAM, {"psgd": psgd(chosen)}, MEASURES, **SIZES)["psgd"]
    assert node["seed"].values.tolist() == list(range(16, 32))
    for m, c in zip([1, 32], chosen, strict=True):
        gap = runs["gap"].sel(m=m, c=c)
        np.testing.assert_allclose(node["gap"].sel(m=m), gap[16:], rtol=2e-3)
        means = {x["constants"]["c"]: x["mean"] for x in trials_of(node) if x["setting"]["m"] == m}
        assert len(means) == 36 and min(means, key=means.get) == c
        assert means[c] == pytest.approx(gap[:16, -1].mean().item(), rel=2e-3)


@pytest.mark.slow
def test_reports_and_plots_take_the_result(found):
    tables = analysis.report(found)
    assert "16 held-out seeds" in tables["scores"].caption
    assert f"c = {found['small']['c'].values[0]:g}" in tables["scores"].render()
    assert "tuned by gap on 16 other seeds" in tables["scores"].render()
    assert plots.plot_result(found).axes


class Jump(dj.base.Method):
    """Jumps to its constants, so that a measure of the point is any function of them."""

    constants: dict

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        point = [*(self.constants[name] for name in sorted(self.constants)), 0.0, 0.0][:3]
        return jnp.array(point, params.dtype), state


class Sized(Jump):
    def check(self, problem):
        if self.constants["a"] > 0.37:
            raise ValueError("a is too large")


def jump(error, constants, kind=Jump, **options):
    problem = dj.Problem(lambda w, x: w.sum() * x, np.full(3, 1e-9))
    measure = error if isinstance(error, Measure) else lambda problem, law, w: error(*w)
    arguments = problem, dj.IID([1.0]), {"it": kind(constants)}, {"error": measure}
    return dj.search(*arguments, seeds=2, samples=1000, checkpoints=[1000], **options)["it"]


def valley(value, best):
    return jnp.log10(value / best) ** 2


def test_a_step_follows_a_momentum_which_stays_below_one():
    def error(rate, momentum, _):
        return 1 + 3 * valley(rate / (1 - momentum), 30) + valley(1 - momentum, 0.01)

    node = jump(error, {"c": dj.Axis("c", [0.1, 1]), "momentum": dj.Axis("m", [0, 0.5, 0.9])})
    assert node["error"].item() < 1.2 and 0.97 < node["m"] < 0.997
    assert 0 <= min(tried(node, "m")) <= max(tried(node, "m")) < 1


@pytest.mark.slow
def test_whole_numbers_stay_whole_and_signed_ones_cross_zero():
    size = integer("size", dj.Axis("size", [1, 2, 4])).map(float)
    node = jump(lambda a, *_: 1 + valley(a, 137), {"a": size}, trials=24)
    assert node["size"].dtype.kind == "i" and node["error"].item() < 1.01
    node = jump(lambda a, *_: (a - 40) ** 2, {"a": dj.Axis("shift", [-1, 0, 1]).map(float)})
    assert abs(node["shift"] - 40) < 2


@pytest.mark.parametrize("limit", ["constructor", "check", "bounds"])
@pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
def test_a_refused_value_is_a_bound_and_costs_no_trial(limit):
    axis = dj.Axis("x", [0.001, 0.002])
    node = jump(
        lambda a, *_: 1 + valley(a, 100),
        {"a": real("a", axis, at_most=0.37) if limit == "constructor" else axis},
        Sized if limit == "check" else Jump,
        bounds={"x": (0, 0.37)} if limit == "bounds" else None,
        trials=18,
    )
    assert 0.33 < node["x"] == max(tried(node, "x")) <= 0.37
    assert len(trials_of(node)) == 18 and not node["on_edge"]


def test_a_dict_keeps_to_its_values_and_a_mapped_axis_moves():
    cap = dj.Axis("cap", {"short": 32.0, "long": 128.0, "all": dj.base.Horizon()})
    constants = {"a": dj.Axis("c", [1.0]).map(lambda c: 1 / c), "b": cap}
    node = jump(lambda a, b, _: 1 + valley(a, 0.01) + valley(b, 900), constants)
    assert node["cap"].item() == "all" and node["c"].item() == pytest.approx(100, rel=0.1)
    assert set(tried(node, "cap")) == {"short", "long", "all"}


@pytest.mark.slow
def test_an_axis_that_is_not_tuned_gets_constants_of_its_own():
    constants = {"a": dj.Axis("c", [1.0]), "b": dj.Axis("b", [0.01, 50.0], tune=False)}
    node = jump(lambda a, b, _: 1 + valley(a, b), constants, trials=24)
    assert (valley(node["c"].values, node["b"].values) < 0.01).all()
    assert node["error"].dims == ("seed", "b", "samples")


def test_too_few_trials_leave_the_choice_on_the_edge():
    with pytest.warns(DepjaxWarning, match="edge of the values tried in 3 trials"):
        node = jump(lambda a, *_: valley(a, 1e4), {"a": dj.Axis("c", [1, 2.0, 3])}, trials=3)
    assert node["on_edge"] and sorted(tried(node, "c")) == [1, 2, 3] and node["c"] == 3


def test_a_run_that_diverges_outweighs_any_mean_and_more_can_be_better():
    def reward(a, *_):
        return jnp.where(a > 20, jnp.nan, a)

    node = jump(reward, {"a": dj.Axis("c", [1e4, 1e5])}, maximize=True)
    assert 18 < node["c"] <= 20 and node["error"].attrs["direction"] == "maximize"
    assert any(trial["diverged"] and trial["mean"] is None for trial in trials_of(node))


class Uncertain(Measure):
    """Has its least value at 1, and cannot certify a reading above `limit`."""

    limit: float

    def certify(self, problem, law, params):
        return Reading(1 + valley(params[0], 1), jnp.where(params[0] > self.limit, 1.0, 0.0))


@pytest.mark.slow
def test_withheld_readings_stop_a_choice_only_if_they_could_hide_the_best():
    grid = {"a": dj.Axis("c", [0.01, 0.1, 1000])}
    assert jump(Uncertain(50.0), grid, trials=18)["c"].item() == pytest.approx(1, rel=0.2)
    with pytest.raises(ValueError, match="no constant can be chosen.*could not certify"):
        jump(Uncertain(0.5), grid, trials=18)


@pytest.mark.slow
def test_an_undeclared_reward_is_refused_and_a_declared_one_is_raised():
    def reward(problem, law, w):
        return jnp.exp(-((w - 2) ** 2))

    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
    arguments = problem, dj.IID([1.0, 3.0]), {"sgd": psgd([1e-4, 1e-3])}
    sizes = {"seeds": 16, "samples": 1000, "trials": 18}
    with pytest.raises(ValueError, match="upwards.*Maximize"):
        dj.search(*arguments, {"reward": reward}, **sizes)
    node = dj.search(*arguments, {"reward": dj.theory.Maximize(reward)}, **sizes)["sgd"]
    assert node["reward"].isel(samples=-1).mean() > 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(relaxation times|on the edge)")
def test_a_choice_among_errors_near_the_floor_is_withheld_in_that_setting_alone(tmp_path):
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.array([3.0]))
    noise = dj.streams.AutoRegressive(0.0, shape=1)
    stream = dj.streams.Reference(noise, dj.Axis("size", [16384, 128]))
    steps = dj.InverseSqrt(dj.Axis("c", [0.1, 1.0]), dj.Axis("offset", {"no": 0, "some": 1}))
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=steps)}
    arguments = problem, stream, methods, {"gap": dj.GradientMapping(1.0)}
    dj.search(*arguments, seeds=8, samples=50, trials=12, out=tmp_path / "mine.nc")
    result = dj.load_result(tmp_path / "mine.nc")
    assert result["sgd"]["c"].isnull().values.tolist() == [False, True]
    assert result["sgd"]["gap"].sel(size=128).isnull().all()
    assert "5 times the floor" in analysis.report(result)["scores"].render()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*on the edge")
def test_sizes_and_optimizers_that_change_the_program_are_tuned_too():
    rate = dj.Axis("rate", [1e-3, 1e-2])
    optimizers = {"sgd": dj.sgd, "adam": optax.adam}
    methods = {
        "either": dj.Axis(
            "rule", {k: dj.Gradient(x, learning_rate=rate) for k, x in optimizers.items()}
        ),
        "replay": dj.methods.Replay(psgd([0.1]), buffer_size=dj.Axis("size", [64])),
        "fixed": dj.Gradient(dj.sgd, learning_rate=1e-3),
    }
    stream = dj.Refresh(QUARTIC.states, 4)
    result = dj.search(
        QUARTIC, stream, methods, MEASURES, seeds=4, samples=500, trials=18, timed=True
    )
    assert [len(trials_of(result[label])) for label in ("either", "replay")] == [18, 18]
    assert set(tried(result["either"], "rule")) == {"sgd", "adam"}
    assert len(set(tried(result["replay"], "size"))) > 1
    assert result["fixed"]["seed"].values.tolist() == [2, 3]
    assert (result["replay"]["updates"].isel(samples=-1) == 500).all()
    assert len(analysis.report(result, x="updates")["scores"].rows) == 3


def test_more_rounds_compile_nothing_new(found):
    compiled = []

    def listen(event, seconds, **details):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        dj.search(QUARTIC, STREAM, {"other": psgd([0.3])}, MEASURES, **SIZES, trials=20)
        assert not compiled
        jax.jit(lambda x: x + 1)(0.5)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": 1}, "at least 2 seeds"),
        ({"tuning_seeds": 4}, "leaves none to report"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"criterion": "gpa"}, "did you mean 'gap'"),
        ({"maximize": True}, "less is better"),
        ({"bounds": {"d": (0, 1)}}, "no method tunes"),
        ({"bounds": {"c": (1, 0)}}, "least, greatest"),
        ({"bounds": {"c": (1, 2)}}, "outside its bounds"),
        ({"methods": {"a": psgd({"x": 1, "y": 2})}, "trials": 1}, "lists 2 values"),
        ({"methods": {"a": pickle.loads(pickle.dumps(psgd([0.1])))}}, "pickled"),
    ],
)
def test_bad_options_are_refused_before_any_run(options, cause):
    arguments = {"methods": {"a": psgd([0.1])}, "measures": MEASURES, "seeds": 4, "samples": 10**9}
    with pytest.raises((ValueError, TypeError), match=cause):
        dj.search(QUARTIC, dj.IID(QUARTIC.states), **arguments | options)
