"""A real scheduler and real worker processes, all on loopback."""

import dataclasses
import json
import os
import socket
import sys
import threading
import time
import warnings

import distributed
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from processes import saved_samples, start, wait_for, write_project

import depjax as dj
from depjax.base import DepjaxWarning
from depjax.cli import main
from depjax.config import load_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    with distributed.LocalCluster(**local) as scheduler, scheduler.get_client() as client:
        flags = ["--no-nanny", "--nthreads=1", "--host=127.0.0.1", "--no-dashboard"]
        flags.append("--dashboard-address=127.0.0.1:0")
        environment = os.environ | {"NAP": "0.05"}
        workers = [
            start(
                "distributed.cli.dask_worker",
                scheduler.scheduler_address,
                *flags,
                cwd=folder,
                env=environment,
            )
            for _ in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Memory:
    steps: int
    name: str = dataclasses.field(metadata={"static": True})


class Shrink(dj.base.Method):
    """A class that the workers cannot import."""

    rate: float
    target: jnp.ndarray = eqx.field(default_factory=lambda: jnp.array(1 / 3))

    def init(self, problem, params, sample):
        return Memory(0, "shrink")

    def step(self, problem, key, params, state, sample):
        return params - self.rate * (problem.gradient(params, sample) - self.target), state


def test_a_sweep_on_a_client_equals_the_local_one_and_sends_its_data_once(
    cluster, x64, monkeypatch
):
    client, sizes = cluster[0], []
    submit = client.submit

    def spy(function, *arguments, **options):
        sizes.append(len(distributed.protocol.pickle.dumps((function, arguments))))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", spy)
    data = np.random.default_rng(0).normal(size=(100_000, 2))
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2), np.zeros(2), dj.Ball(9.0))
    arguments = (
        problem,
        dj.IID(data),
        {"mine": Shrink(dj.Axis("rate", [0.1, 0.2]))},
        {"f": dj.Objective()},
    )
    there = dj.sweep(*arguments, seeds=5, samples=300, client=client)
    here = dj.sweep(*arguments, seeds=5, samples=300)
    xr.testing.assert_allclose(there["mine"].dataset, here["mine"].dataset, rtol=1e-12)
    assert len(sizes) > 3 and sizes[0] > data.nbytes > 50 * max(sizes[1:])


def test_a_search_on_a_client_tries_and_chooses_what_the_local_one_does(cluster, x64):
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.ones(2), dj.Ball(9.0))
    stream = dj.Refresh(np.random.default_rng(0).normal(size=(20, 2)), 4.0)
    methods = {"mine": Shrink(dj.Axis("rate", [1e-5, 1e-4]))}
    arguments = problem, stream, methods, {"f": dj.Objective()}
    sizes = {"seeds": 8, "samples": 300, "trials": 24}
    there = dj.search(*arguments, **sizes, client=cluster[0])["mine"]
    here = dj.search(*arguments, **sizes)["mine"]
    xr.testing.assert_allclose(there.dataset, here.dataset, rtol=1e-12)
    assert float(there["rate"]) > 1e-3
    tried = [json.loads(node.attrs["trials"]) for node in (there, here)]
    assert [x["constants"] for x in tried[0]] == [x["constants"] for x in tried[1]]


def noisy_sweep(loss=lambda w, x: (w @ w - x) ** 2 / 8, **options):
    parts = dj.Problem(loss, np.ones(2)), dj.streams.AutoRegressive(0.5), {"a": optax.sgd(0.01)}
    return dj.sweep(*parts, {"w": dj.theory.Parameters()}, seeds=4, samples=20, **options)


def test_the_callers_settings_reach_the_workers(cluster):
    with jax.threefry_partitionable(False), jax.default_matmul_precision("highest"):
        there, here = noisy_sweep(client=cluster[0]), noisy_sweep()
    xr.testing.assert_allclose(there["a"].dataset, here["a"].dataset, atol=1e-6)
    assert np.abs(here["a"]["w"] - noisy_sweep()["a"]["w"]).max() > 1e-3
    recorded = json.loads(there.attrs["identity"])
    assert (recorded["threefry_partitionable"], recorded["matmul_precision"]) == (False, "highest")


def test_a_worker_that_would_run_another_program_is_refused(cluster):
    with pytest.raises(ValueError, match="another program than here"):
        noisy_sweep(lambda w, x: float(os.environ.get("NAP", 1)) * w @ w, client=cluster[0])


def test_a_run_outlives_a_killed_worker(cluster, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "scales", raising=False)
    client, workers = cluster
    config, out = write_project(tmp_path), tmp_path / "out.nc"
    at_the_kill = []

    def kill():
        wait_for(lambda: saved_samples(out), workers[0])
        at_the_kill.extend(saved_samples(out))
        workers[0].kill()

    killer = threading.Thread(target=kill)
    killer.start()
    assert (
        main(["run", str(config), "--out", str(out), "--scheduler", client.scheduler.address]) == 0
    )
    killer.join()
    assert 0 < sum(at_the_kill) < 4 * 5000 and workers[0].poll() is not None
    here = load_config(config).run()
    xr.testing.assert_allclose(dj.load_result(out)["mine"].dataset, here["mine"].dataset, atol=1e-5)


def test_losing_the_last_worker_is_said_and_a_new_one_finishes_the_run(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        distributed.LocalCluster(n_workers=1, protocol="tcp://", **local) as scheduler,
        scheduler.get_client() as client,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", DepjaxWarning)
        submit, replacers = client.submit, []

        def replace_once_told():
            deadline = time.monotonic() + 120
            while not any("no workers left" in str(x.message) for x in caught):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
            scheduler.scale(1)

        def submit_after_the_walltime(*arguments, **options):
            if not replacers:
                scheduler.scale(0)
                replacers.append(threading.Thread(target=replace_once_told))
                while client.scheduler_info()["workers"]:
                    time.sleep(0.05)
                replacers[0].start()
            return submit(*arguments, **options)

        client.submit = submit_after_the_walltime
        there = noisy_sweep(client=client, out=tmp_path / "out.nc")
    (message,) = [str(x.message) for x in caught if "no workers left" in str(x.message)]
    assert "will resume" in message
    xr.testing.assert_allclose(there["a"].dataset, noisy_sweep()["a"].dataset, atol=1e-6)


def test_an_unreachable_scheduler_is_named(tmp_path, capsys):
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert main(["run", str(write_project(tmp_path)), "--scheduler", address]) == 1
    assert f"cannot reach a dask scheduler at {address}" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.nc*"))
