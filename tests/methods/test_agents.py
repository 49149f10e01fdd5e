"""Agents in a sweep: costs, measures, steered chains, configs and saved work."""

import jax.numpy as jnp
import numpy as np
import pytest
from small_graphs import LINE, quick_compilation  # noqa: F401

import depjax as dj
from depjax.config import load_config
from depjax.methods import MCSAG, Averaged, Local, Romberg
from depjax.streams import KernelChain, Parallel
from depjax.theory import Disagreement, Parameters

MEAN = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
SGD = dj.Gradient(dj.sgd, learning_rate=0.5)
STILL = [dj.IID([value]) for value in (0.0, 3.0, 9.0)]


def last(result, label, name):
    return result[label][name].isel(samples=-1).values.squeeze()


@pytest.mark.slow
def test_a_plain_method_is_a_server_and_both_count_their_messages():
    agents = Parallel([dj.Batched(stream, 2) for stream in STILL])
    methods = {"server": SGD, "gossip": Averaged(Local(SGD, 2, LINE), start=2)}
    measures = {"w": Parameters(), "apart": Disagreement(), "f": dj.Objective()}
    result = dj.sweep(MEAN, agents, methods, measures, seeds=1, samples=6, timed=True)
    costs = {
        label: [last(result, label, x) for x in ("updates", "gradients", "rounds", "messages")]
        for label in methods
    }
    assert costs == {"server": [3, 9, 3, 18], "gossip": [9, 9, 1, 4]}
    assert last(result, "server", "w") == 3.5 and last(result, "server", "apart") == 0
    assert last(result, "server", "f") == pytest.approx((3.5**2 + 0.5**2 + 5.5**2) / 6)
    own = np.array([0.0, 3.0, 9.0])
    points = (np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3 @ (0.75 * own) + own) / 2
    assert last(result, "gossip", "apart") == pytest.approx(points.std())
    assert last(result, "gossip", "w") == pytest.approx((3 + 3.5) / 2)


def test_each_chain_sees_the_point_of_its_own_agent():
    def echo(shift):
        return KernelChain(lambda key, state, params: 2 * params + shift, 0.0)

    first, second = echo(1.0), echo(-3.0)
    method = Local(dj.Gradient(dj.sgd, learning_rate=1.0), period=4)  # which copies its sample
    agents, measures = Parallel([first, second, first]), {"apart": Disagreement()}
    result = dj.sweep(MEAN, agents, {"a": method}, measures, seeds=1, samples=3)
    assert last(result, "a", "apart") == pytest.approx(np.std([7, -21, 7]))


def test_disagreement_is_refused_without_agents():
    with pytest.raises(ValueError, match="has none"):
        dj.sweep(MEAN, STILL[0], {"a": SGD}, {"apart": Disagreement()}, seeds=1, samples=1)


@pytest.mark.slow
def test_tables_and_romberg_compose_with_agents():
    problem = dj.Problem(lambda w, x: x * (w - x) ** 2 / 2, init=0.0)
    agents = Parallel([dj.IID([1.0, 2.0]), dj.IID([3.0, 4.0])])
    methods = {"table": Local(MCSAG(0.02), 5, corrected=True)}
    result = dj.sweep(problem, agents, methods, {"w": Parameters()}, seeds=1, samples=2000)
    assert last(result, "table", "w") == pytest.approx(3, abs=1e-4)

    local, agents = Local(dj.Gradient(dj.sgd, learning_rate=0.002), 10), Parallel(STILL[1:])
    methods = {"both": dj.Axis("kind", {"plain": local, "romberg": Romberg(local)})}
    result = dj.sweep(problem, agents, methods, {"w": Parameters()}, seeds=1, samples=2000)
    plain, extrapolated = np.abs(last(result, "both", "w") - 7.5)
    assert extrapolated < plain / 20


@pytest.mark.slow
def test_float32_keeps_steps_below_its_spacing():
    problem = dj.Problem(gradient=lambda w, x: x + jnp.zeros(2), init=np.full(2, 100.0))
    sgd = dj.Gradient(dj.sgd, learning_rate=1e-7)
    methods = {"a": Local(sgd, dj.Axis("period", [1, 7]), LINE)}
    result = dj.sweep(
        problem, Parallel(STILL), methods, {"w": Parameters()}, seeds=1, samples=10**5
    )
    np.testing.assert_allclose(100 - last(result, "a", "w"), 0.04, rtol=1e-3)


CONFIG = """
seeds = 2
samples = 300
problem = { use = "PolicyEvaluation", discount = 0.5 }
stream = { use = "Parallel", n = { name = "agents", sweep = [3] } }
measures.error = { use = "Distance" }
[methods.td]
use = "Local"
period = 7
corrected = true
method = { optimizer = "sgd", learning_rate = 0.1 }
"""


@pytest.mark.slow
def test_a_saved_run_goes_on_in_the_middle_of_a_round_and_takes_more_agents(tmp_path):
    (path := tmp_path / "td.toml").write_text(CONFIG)
    load_config(path).run(out=tmp_path / "td.nc")
    longer = load_config(path, ["samples=500", "stream.n.sweep=[3, 1]"])
    resumed, whole = longer.run(out=tmp_path / "td.nc"), longer.run()
    assert resumed["td"]["agents"].values.tolist() == [3, 1]
    np.testing.assert_array_equal(resumed["td"]["error"], whole["td"]["error"])


@pytest.mark.slow
def test_federated_td_reaches_the_fixed_point_of_the_mean_field_at_the_predicted_rate():
    rng = np.random.default_rng(0)
    chains, features = rng.dirichlet(np.ones(4), (3, 4)), np.eye(4)[:, :2] + np.eye(4)[:, 2:]
    problem = dj.problems.PolicyEvaluation(chains[0], rng.random(4), features, 0.5, np.inf)
    weighted = [features.T * np.linalg.matrix_power(chain, 200)[0] for chain in chains]
    matrix = sum(w @ (features - 0.5 * p @ features) for w, p in zip(weighted, chains, strict=True))
    solution = np.linalg.solve(matrix, sum(weighted) @ problem.rewards)
    agents = Parallel(list(map(dj.problems.Moves, chains)))
    np.testing.assert_allclose(problem.under(agents).solution, solution)

    sgd = dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 0.6))
    methods = {"td": Averaged(Local(sgd, 4, LINE, corrected=True), start=1000)}
    measures = {"error": dj.theory.Distance(squared=True)}
    result = dj.sweep(problem, agents, methods, measures, seeds=128, samples=11_000)
    limit = np.trace(dj.theory.predict(problem, agents).covariance) / 10_000
    assert last(result, "td", "error").mean() == pytest.approx(limit, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("method", [SGD, dj.methods.SMM()], ids=["sgd", "smm"])
def test_a_server_learns_a_dictionary_from_the_batches_of_all_agents(method):
    rows = np.random.default_rng(0).random((2, 4))
    problem = dj.problems.DictionaryLearning(features=4, rank=2, l2=0.1)

    def atoms(stream, samples):
        sizes = {"seeds": 1, "samples": samples}
        result = dj.sweep(problem, stream, {"a": method}, {"w": Parameters()}, **sizes)
        return last(result, "a", "w")

    in_batches = atoms(Parallel([dj.Batched(dj.IID(row[None]), 3) for row in rows]), 15)
    one_by_one = atoms(Parallel([dj.IID(row[None]) for row in rows]), 5)
    np.testing.assert_allclose(in_batches, one_by_one, atol=1e-4)
