import errno
import json
import os
import signal
import sys
import time

import h5py
import jax
import pytest
import xarray as xr
from processes import saved_samples, start, wait_for, write_project

import depjax as dj
from depjax.base import DepjaxWarning, Horizon
from depjax.cli import main
from depjax.config import load_config
from depjax.sweeps.saved.description import describe
from depjax.theory import BestCheckpoint, SampledIterate

pytestmark = pytest.mark.filterwarnings("ignore:method 'a/b'")
PROBLEM = dj.QuarticBox()
PSGD = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", [0.1, 0.3])))
MEASURES = {
    "random": dj.RandomIterate(dj.Objective()),
    "sampled": SampledIterate(dj.Objective()),
    "best": BestCheckpoint(dj.Objective()),
}


def run(out, seeds=4, samples=700, m=4, method=PSGD, **options):
    stream = dj.Refresh(PROBLEM.states, m)
    methods = {"a/b": method}
    return dj.sweep(
        PROBLEM, stream, methods, MEASURES, seeds=seeds, samples=samples, out=out, **options
    )


def only_node(result):
    (node,) = result.children.values()
    return node.to_dataset()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.nc"


@pytest.mark.slow
def test_a_result_opens_with_plain_xarray_and_says_where_it_came_from(out):
    result = run(out)
    with xr.open_datatree(out) as opened:
        xr.testing.assert_identical(opened, result)
    assert only_node(result).attrs["label"] == "a/b"
    assert {"jax", "depjax"} <= set(json.loads(result.attrs["versions"]))
    identity = json.loads(result.attrs["identity"])
    assert "sha256" in identity["stream"]["values"]
    assert (result.attrs["format_version"], result.attrs["precision"]) == (3, "float32")


@pytest.mark.slow
def test_raising_samples_and_seeds_equals_a_fresh_run(out, capsys):
    run(out)
    longer = run(out, samples=2000)
    assert "reused 35% of a/b" in capsys.readouterr().err
    xr.testing.assert_identical(longer, run(None, samples=2000))
    wider = run(out, seeds=8, samples=2000)
    xr.testing.assert_allclose(
        only_node(wider), only_node(run(None, seeds=8, samples=2000)), atol=1e-5
    )


@pytest.mark.slow
def test_a_method_that_reads_the_horizon_restarts_and_says_so(out, capsys):
    method = dj.Gradient(lambda T: dj.sgd(T**-0.5), T=Horizon())
    run(out, method=method)
    longer = run(out, method=method, samples=900)
    assert "reused nothing; computed a/b (it reads the horizon)" in capsys.readouterr().err
    xr.testing.assert_identical(longer, run(None, method=method, samples=900))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"m": 5}, "stream.relaxation_time differs"),
        ({"seed": 1}, "seed differs"),
        ({"samples": 600}, "raised but not lowered"),
    ],
)
@pytest.mark.slow
def test_another_experiment_needs_force(out, change, reason):
    run(out)
    before = out.read_bytes()
    with pytest.raises(FileExistsError, match=f"{reason}.*--force"):
        run(out, **change)
    assert out.read_bytes() == before
    xr.testing.assert_identical(run(out, force=True, **change), run(None, **change))


def test_a_foreign_file_is_not_overwritten(out):
    out.write_text("my thesis")
    with pytest.raises(FileExistsError, match="not a depjax result"):
        run(out)
    assert [path.name for path in out.parent.iterdir()] == ["out.nc"]
    assert out.read_text() == "my thesis"


def test_a_damaged_block_is_run_again(out):
    run(out)
    block = next(out.with_name("out.nc.state").glob("*.npz"))
    block.write_bytes(block.read_bytes()[:500])
    with pytest.warns(DepjaxWarning, match="cannot be read"):
        longer = run(out, samples=900)
    xr.testing.assert_identical(longer, run(None, samples=900))


@pytest.mark.parametrize("writes", [1, 2, 3, 4])
@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_loses_nothing(out, monkeypatch, writes):
    earlier = run(out)
    real, calls = os.fsync, []

    def fsync(descriptor):
        calls.append(1)
        if len(calls) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="cannot write .*No space left"):
            run(out, samples=900)
    assert dj.load_result(out).attrs["samples"] in (earlier.attrs["samples"], 900)
    xr.testing.assert_identical(run(out, samples=900), run(None, samples=900))
    assert not list(out.parent.rglob("*.tmp"))


def test_unreadable_results_are_refused_by_cause(out):
    run(out)
    content = out.read_bytes()
    with h5py.File(out, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(ValueError, match="format version 4; upgrade"):
        dj.load_result(out)
    for damaged, cause in [
        (b"", "empty"),
        (content[:2000], "cut short"),
        (b"\0" * 99, "not a net"),
    ]:
        out.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            dj.load_result(out)


def test_the_identity_sees_the_graph_behind_a_stream():
    graphs = [dj.Graph.from_edges([[0, 1], [1, 2], [2, 0], [end, 3]]) for end in (0, 1)]
    for make in [
        lambda graph: dj.PivotChain(graph, 3),
        lambda graph: dj.GlauberChain(graph, 3),
        dj.streams.RandomWalk,
        dj.streams.MetropolisWalk,
        lambda graph: dj.MarkovChain(graph.adjacency().toarray() / graph.degrees[:, None]),
    ]:
        assert describe(make(graphs[0])) == describe(make(graphs[0])) != describe(make(graphs[1]))


def test_ctrl_c_halts_slow_steps_soon_even_if_a_worker_thread_receives_it(out):
    steps = []

    def nap(count):
        steps.append(int(count))
        time.sleep(0.02)
        if count == 70:
            signal.raise_signal(signal.SIGINT)  # in the thread that runs the block

    def schedule(count):
        jax.debug.callback(nap, count)
        return 0.1

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(out, seeds=1, samples=10**5, method=dj.sgd(schedule), checkpoints=[60, 10**5])
    finally:
        signal.signal(signal.SIGINT, before)
    assert saved_samples(out) == [max(steps) + 1] and max(steps) < 1000


@pytest.mark.slow
def test_a_real_run_survives_ctrl_c_kill_and_a_rival(tmp_path, out, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "scales", raising=False)
    config = write_project(tmp_path)
    command = ["run", str(config), "--out", str(out)]
    slow = os.environ | {"NAP": "0.1"}

    process = start("depjax", *command, env=slow)
    wait_for(lambda: saved_samples(out), process)
    process.send_signal(signal.SIGSTOP)  # or it could finish while a slow rival starts
    try:
        assert main(command) == 1
    finally:
        process.send_signal(signal.SIGCONT)
    assert "another run is writing" in capsys.readouterr().err
    process.send_signal(signal.SIGINT)
    assert "The same command goes on" in process.communicate()[1]
    assert process.returncode == 130
    interrupted = saved_samples(out)

    process = start("depjax", *command, "--trust", env=slow)  # its callback cannot be compared
    wait_for(lambda: sum(saved_samples(out)) > sum(interrupted), process)
    process.kill()
    process.communicate()
    assert not out.exists() and min(saved_samples(out)) < 5000

    for name, old, new in [("mine.py", "+ 1.0", "+ 2.0"), ("scales.py", "1.0", "2.0")]:
        source = (tmp_path / name).read_text()
        (tmp_path / name).write_text(source.replace(old, new))
        assert main(command) == 1
        assert "methods.mine differs" in capsys.readouterr().err
        (tmp_path / name).write_text(source + "# edited\n")

    assert main(command) == 1
    assert "calls pure_callback" in capsys.readouterr().err
    assert dj.load_result(out, partial=True)["mine"]["f"].sel(samples=10).notnull().any()
    assert main([*command, "--trust"]) == 0
    xr.testing.assert_identical(dj.load_result(out)["mine"], load_config(config).run()["mine"])
