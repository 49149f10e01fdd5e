"""Editing and rerunning with one output: only new work is done, and it equals a fresh run."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from watching import STEPS, Watched, ctrl_c_at, listing, quietly

import depjax as dj
from depjax.analysis.combining import combine
from depjax.base import DepjaxWarning

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
STATES = dj.QuarticBox().states


def sgd(name, *rates):
    return Watched(name, dj.Axis("c", rates))


A, B = sgd("a", 0.1, 0.3), sgd("b", 0.2, 0.4)
ALL = {"a": 400, "b": 400}


def experiment(**changes):
    return {
        "problem": dj.QuarticBox(),
        "stream": dj.Refresh(STATES, 2),
        "methods": {"a": A, "b": B},
        "measures": {"f": dj.Objective()},
        "seeds": 2,
        "samples": 100,
    } | changes


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    dj.sweep(**experiment(), out=folder / "out.nc")
    return folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy") / "out.nc"


@pytest.fixture
def rerun(out, capsys):
    """Run into `out`, compare with a fresh run, and return the steps taken and the line."""

    def run(update=False, force=False, trust=False, **changes):
        STEPS.clear()
        result = dj.sweep(**experiment(**changes), out=out, update=update, force=force, trust=trust)
        work = dict(STEPS)
        (line,) = capsys.readouterr().err.splitlines()[-1:]
        with quietly():
            fresh = dj.sweep(**experiment(**changes))
        xr.testing.assert_identical(dj.load_result(out), result)
        assert list(result) == list(fresh)
        for label, node in fresh.children.items():
            xr.testing.assert_allclose(result[label].dataset, node.dataset, atol=1e-5)
        return work, line.removeprefix(f"{out}: ")

    return run


@pytest.mark.parametrize(
    ("changes", "work", "line"),
    [
        ({}, {}, "reused a, b; computed nothing"),
        ({"methods": {"b": B, "a": sgd("a", 0.3, 0.1)}}, {}, "reused b, a; computed nothing"),
        (
            {"methods": {"c": sgd("c", 0.5, 0.6), "a": A, "b": B}},
            {"c": 400},
            "reused a, b; computed c",
        ),
        (
            {"methods": {"a": sgd("a", 0.05, 0.1, 0.2, 0.3), "b": B}},
            {"a": 400},
            "reused 50% of a, b; computed 50% of a",
        ),
        (
            {"methods": {"a": sgd("a", 0.1, 0.2, 0.3, 0.5), "b": B}, "seeds": 4, "samples": 125},
            {"a": 16 * 125 - 400, "b": 8 * 125 - 400},
            "reused 20% of a, 40% of b; computed 80% of a, 60% of b",
        ),
        (
            {"measures": {"f": dj.Objective(), "e": dj.RandomIterate(dj.Objective())}},
            ALL,
            "reused nothing; computed a, b (measures.e is new)",
        ),
        (
            {"checkpoints": [1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 16, 20, 25, 32, 40, 50, 63, 79, 100]},
            ALL,
            "reused nothing; computed a, b (the checkpoint 7 is new)",
        ),
    ],
    ids=["same", "order", "method", "values", "all at once", "measure", "checkpoint"],
)
@pytest.mark.slow
def test_an_addition_needs_no_flag(rerun, changes, work, line):
    assert rerun(**changes) == (work, line)
    assert rerun(**changes)[0] == {}


@pytest.mark.slow
def test_a_value_of_a_shared_or_looped_axis_is_all_that_is_computed(rerun):
    def grid(times, sizes):
        stream = dj.Batched(dj.Refresh(STATES, dj.Axis("m", times)), dj.Axis("n", sizes))
        return {"stream": stream, "methods": {"a": A}}

    rerun(force=True, **grid([4], [2]))
    assert rerun(**grid([1, 4], [2]))[0] == {"a": 4 * 50}
    assert rerun(**grid([1, 4], [5, 2]))[0] == {"a": 8 * 20}


@pytest.mark.parametrize(
    ("changes", "reason", "work"),
    [
        ({"methods": {"a": A}}, "methods.b was removed", {}),
        ({"methods": {"a": A, "b": sgd("b", 0.2, 0.5)}}, "methods.b .* the value 0.4", {"b": 200}),
        (
            {"methods": {"a": dj.Gradient(dj.adagrad_norm, learning_rate=A.c), "b": B}},
            "methods.a.use differs",
            {},
        ),
        (
            {
                "methods": {
                    "a": Watched("a", dj.Axis("c", {0.1: 0.1, 0.3: 1.0})),
                    "b": B,
                }
            },
            "methods.a.c differs",
            {"a": 400},
        ),
        ({"stream": dj.Refresh(STATES[::-1], 2)}, "stream.values differs", ALL),
        ({"measures": {"f": dj.GradientMapping()}}, "measures.f", ALL),
        ({"measures": {"g": dj.Objective()}}, "measures.f was removed", ALL),
        ({"checkpoints": [100]}, "checkpoints differs", ALL),
    ],
    ids=["method", "value", "optimizer", "same label", "data", "measure", "name", "checkpoints"],
)
@pytest.mark.slow
def test_a_change_is_refused_by_name_until_update_is_given(rerun, out, changes, reason, work):
    before = listing(out.parent)
    with pytest.raises(FileExistsError, match=f"{reason}.*--update"):
        rerun(**changes)
    assert listing(out.parent) == before
    assert rerun(update=True, **changes)[0] == work


def interrupt(out, step=30, **changes):
    with ctrl_c_at("a", step):
        dj.sweep(**experiment(**changes), out=out)


@pytest.mark.slow
def test_force_discards_all_but_an_interrupted_run_of_the_very_same(rerun, out):
    assert rerun(force=True, samples=200)[0] == {"a": 800, "b": 800}
    interrupt(out, force=True)
    assert rerun(force=True)[0].get("a", 0) < 400
    assert rerun(force=True)[0] == ALL
    interrupt(out, force=True)
    assert rerun(force=True, samples=200)[0] == {"a": 800, "b": 800}


class Uncertain(dj.base.Measure):
    def certify(self, problem, law, params):
        return dj.base.Reading(jnp.zeros(()), jnp.ones(()))


OUTSIDE = dj.Problem(dj.QuarticBox().loss, np.full(8, 9.0), dj.Box(-1, 1))


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupted")
    interrupt(folder / "out.nc")
    return folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"measures": {"f": dj.Objective(), "g": dj.GradientMapping()}}, "g is new.*--update"),
        ({"measures": {"f": dj.Objective(), "g": Uncertain()}, "update": True}, "not certify"),
        ({"problem": OUTSIDE, "update": True}, "init lies outside"),
        ({"problem": OUTSIDE, "force": True}, "init lies outside"),
        ({"methods": {"a": Watched("a", dj.Axis(".", [0.1]))}, "force": True}, "cannot hold"),
        ({"seed": 1}, "an unfinished run of another experiment: seed differs"),
    ],
)
def test_a_rerun_that_fails_leaves_an_interrupted_run_as_it_was(
    interrupted, tmp_path, changes, cause
):
    folder = shutil.copytree(interrupted, tmp_path / "copy")
    before = listing(folder)
    with pytest.raises((ValueError, FileExistsError), match=cause):
        dj.sweep(**experiment(**changes), out=folder / "out.nc")
    assert listing(folder) == before and any(path.suffix == ".npz" for path in before)


def test_an_interrupted_run_shows_its_readings_so_far_and_then_goes_on(interrupted, tmp_path):
    out = shutil.copytree(interrupted, tmp_path / "copy") / "out.nc"
    with pytest.raises(FileNotFoundError, match="interrupted.*--partial"):
        dj.load_result(out)
    before, so_far = listing(out.parent), dj.load_result(out, partial=True)
    assert listing(out.parent) == before and so_far.attrs["partial"] == 1
    STEPS.clear()
    whole = dj.sweep(**experiment(), out=out)
    assert STEPS["a"] <= 400 - 2 * 30
    read = so_far["a"]["f"].notnull()
    assert read.sel(samples=25).any() and not read.sel(samples=100).all()
    xr.testing.assert_identical(so_far["a"]["f"], whole["a"]["f"].where(read))
    xr.testing.assert_identical(dj.load_result(out, partial=True), whole)


def test_a_refused_run_leaves_a_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "out.nc.state").mkdir()
    (tmp_path / "out.nc.state" / "notes.txt").write_text("mine")
    before = listing(tmp_path)
    for out in (tmp_path / "out.nc", tmp_path / "new" / "out.nc"):
        with pytest.raises(ValueError, match="init lies outside"):
            dj.sweep(**experiment(problem=OUTSIDE), out=out)
    assert listing(tmp_path) == before
    dj.sweep(**experiment(), out=tmp_path / "out.nc", force=True)
    assert before.items() <= listing(tmp_path).items()


@pytest.mark.slow
def test_a_mistyped_horizon_costs_nothing(rerun, out):
    interrupt(out, step=350, samples=10**9)
    assert dj.load_result(out).attrs["samples"] == 100
    work, _ = rerun(samples=200)  # 200 is a checkpoint of the longer run too
    assert work.get("a", 0) < 400 and work.get("b", 0) <= 400
    assert rerun(samples=210)[0]["b"] == 4 * 10


@pytest.mark.slow
def test_fewer_seeds_keep_the_blocks_of_the_others(rerun, out):
    rerun(seeds=6)
    out.unlink()
    assert rerun(seeds=3, samples=125)[0] == {"a": 6 * 25, "b": 6 * 25}
    assert rerun(seeds=6, samples=125)[0] == {"a": 6 * 25, "b": 6 * 25}
    assert sum(map(cells_in, out.parent.glob("*/*.npz"))) == 2 * 12, "no old block is left"


def cells_in(block):
    with np.load(block) as file:
        return np.prod([len(keys) for keys in json.loads(file["json"].tobytes())["cells"]])


@pytest.mark.slow
def test_a_result_without_its_state_still_serves(rerun, out):
    shutil.rmtree(out.with_name("out.nc.state"))
    methods = {"a": A, "b": B, "c": sgd("c", 0.1, 0.3)}
    assert rerun(methods=methods)[0] == {"c": 400}
    assert rerun(methods=methods, seeds=4)[0] == dict.fromkeys("abc", 400)
    work, line = rerun(methods=methods, seeds=4, samples=200)
    assert work == {"a": 1200, "b": 1200, "c": 800} and "its state is gone" in line


def test_a_deleted_result_is_rebuilt(rerun, out):
    out.unlink()
    assert rerun() == ({}, "reused a, b; computed nothing")


def test_a_result_that_was_cut_in_xarray_loads_and_is_not_overwritten(rerun, out):
    with xr.open_datatree(out) as opened:
        cut = opened.load().isel(samples=slice(5))
    cut.to_netcdf(out)
    xr.testing.assert_identical(dj.load_result(out), cut)
    with pytest.raises(FileExistsError, match="edited or saved again"):
        rerun()
    assert rerun(update=True)[0] == {}


@pytest.mark.slow
def test_a_late_edit_is_refused_and_then_recomputed_or_trusted(tmp_path):
    def run(cut, samples=6000, **options):
        def schedule(count):
            return jnp.where(count < 5000, 0.1, 0.1 / cut)

        problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
        parts = problem, dj.IID([-1.0, 1.0]), {"a": dj.sgd(schedule)}, {"w": dj.theory.Parameters()}
        return dj.sweep(*parts, seeds=2, samples=samples, **options)

    out = tmp_path / "out.nc"
    first = run(1, out=out)
    with pytest.raises(FileExistsError, match="methods.a differs.*--update.*--trust"):
        run(100, out=out)
    trusted = run(100, 6100, out=out, trust=True)
    assert "methods.a differs" in json.loads(trusted.attrs["trusted"])["a"]
    moved = trusted["a"]["w"].sel(samples=6100) - first["a"]["w"].sel(samples=6000)
    assert abs(moved).max() < 0.1, "it went on from the saved point, with the small step"
    assert "trusted" in run(100, 6200, out=out).attrs, "later calls need no flag, and remember"
    updated = run(10, 6200, out=out, update=True)
    xr.testing.assert_identical(updated, run(10, 6200))


def test_trust_does_not_cover_a_change_that_the_description_shows(rerun):
    with pytest.raises(FileExistsError, match="stream.relaxation_time differs") as refusal:
        rerun(stream=dj.Refresh(STATES, 3), trust=True)
    assert "--trust" not in str(refusal.value)


@pytest.mark.slow
def test_a_state_that_does_not_fit_is_refused_even_on_trust(tmp_path):
    def run(size, **options):
        class Own:
            def init(self, problem, params, sample):
                return jnp.zeros(size)

            def step(self, problem, key, params, state, sample):
                return params - 1e-5 * state.sum(), state + 1

        dj.sweep(**experiment(methods={"a": Own()}) | options, out=tmp_path / "out.nc")

    run(2)
    before = listing(tmp_path)
    with pytest.raises(ValueError, match="has other arrays.*--update"):
        run(3, samples=200, trust=True)
    assert listing(tmp_path) == before


@pytest.mark.slow
def test_a_callback_cannot_be_compared(tmp_path):
    def gradient(w, x):
        return jax.pure_callback(np.sign, w, w, vmap_method="broadcast_all")

    def run(**options):
        problem = dj.Problem(gradient=gradient, init=np.ones(8))
        changes = {"problem": problem, "measures": {"w": dj.theory.Parameters()}, "samples": 3}
        STEPS.clear()
        dj.sweep(**experiment(**changes), out=tmp_path / "out.nc", **options)
        return sum(STEPS.values())

    work = run()
    with pytest.raises(FileExistsError, match="calls pure_callback.*--trust"):
        run()
    assert (run(trust=True), run(update=True)) == (0, work) and work > 0


def test_declaring_a_direction_computes_nothing(rerun, out):
    assert rerun(measures={"f": dj.theory.Maximize(dj.Objective())})[0] == {}
    assert dj.load_result(out)["a"]["f"].attrs["direction"] == "maximize"


def damaged(content, rng):
    """One flipped bit, a cut, or a stretch of zeros."""
    content, kind, at = bytearray(content), rng.integers(4), rng.integers(len(content))
    if kind < 2:
        content[at] ^= 1 << rng.integers(8)
    elif kind == 2:
        del content[max(at, 1) :]
    else:
        content[at:] = bytes(len(content) - at)
    return bytes(content)


def test_a_damaged_result_never_loads(out):
    content, rng = out.read_bytes(), np.random.default_rng(0)
    for broken in [damaged(content, rng) for _ in range(400)] + [content[:-47], content[:3]]:
        out.write_bytes(broken)
        with pytest.raises(ValueError, match="out.nc is (damaged.*rebuilds it from|not a depjax)"):
            dj.load_result(out)


@pytest.mark.parametrize("pattern", ["out.nc", "*/*.npz"])
@pytest.mark.slow
def test_damage_to_any_file_is_repaired_with_a_warning(finished, tmp_path, pattern):
    fresh, rng = dj.sweep(**experiment(samples=125)), np.random.default_rng(1)
    for trial in range(4):
        folder = shutil.copytree(finished, tmp_path / str(trial))
        path = min(folder.glob(pattern))
        path.write_bytes(damaged(path.read_bytes(), rng))
        with pytest.warns(DepjaxWarning, match=f"{path.name} is damaged"):
            xr.testing.assert_equal(
                dj.sweep(**experiment(samples=125), out=folder / "out.nc"), fresh
            )


def test_a_damaged_result_without_state_says_what_is_left(rerun, out):
    shutil.rmtree(out.with_name("out.nc.state"))
    out.write_bytes(out.read_bytes()[:-999])
    with pytest.raises(ValueError, match="out.nc is damaged.*none of its numbers.*--force"):
        rerun()


def test_odd_labels_work_and_odd_names_are_refused_before_the_run(rerun, out):
    rates = dj.Axis("c", {(1, 2): 0.1, None: 0.3})
    rerun(force=True, methods={"a": dj.Gradient(dj.sgd, learning_rate=rates)})
    assert dj.load_result(out)["a"]["c"].values.tolist() == ["(1, 2)", "None"]
    before = out.read_bytes()
    with pytest.raises(ValueError, match="cannot hold one of the names"):
        rerun(
            force=True, methods={"a": dj.Gradient(dj.sgd, learning_rate=dj.Axis(".", [0.1, 0.3]))}
        )
    assert out.read_bytes() == before and list(out.parent.glob("*/*.npz"))
    with pytest.warns(DepjaxWarning, match=r"'c/t' is result\['c∕t'\]"):
        assert "f" in dj.sweep(**experiment(methods={"c/t": A}))["c∕t"]


def test_separate_results_pair_only_on_one_problem():
    def run(scale, label):
        problem = dj.Problem(lambda w, x: scale * ((w - x) ** 2).sum(), np.zeros(8))
        return dj.sweep(**experiment(problem=problem, methods={label: A}))

    baseline = run(0.5, "a")
    assert len(combine([baseline, run(0.5, "b")], None)) == 2
    with pytest.raises(ValueError, match="the problem differs"):
        combine([baseline, run(0.25, "b")], None)
