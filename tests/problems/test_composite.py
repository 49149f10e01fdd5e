"""Losses with a kink: the problem, its certified measures and the prox-linear method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax.config import load_config
from depjax.methods import ProxLinear
from depjax.problems import Composite
from depjax.testing import check_method

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(60, 4))
TARGETS = FEATURES @ [0.8, -0.5, 0.0, 0.3] + 0.3 * RNG.normal(size=60)
POINT = np.array([0.1, 0.3, -0.2, 0.35])
SLOPES = {"absolute": (-1, 1), "hinge": (0, 1), 0.9: (-0.1, 0.9)}
REGULARIZERS = {"none": None, "ball": dj.Ball(0.6), "box": dj.Box(-0.4, 0.4), "l1": dj.L1(0.1)}
CASES = [("absolute", "ball"), ("hinge", "l1"), (0.9, "box"), ("absolute", "none")]


def misfit(w, sample):
    return sample[1] - sample[0] @ w


def by_cvxpy(outer, regularizer, features, targets, weights, point, step):
    """The minimiser of Σ w·h(y − aᵀz) + r(z) + ‖z − point‖²/(2·step)."""
    cp = pytest.importorskip("cvxpy")
    z, (lower, upper) = cp.Variable(len(point)), SLOPES[outer]
    u = targets - features @ z
    cost = weights @ cp.maximum(lower * u, upper * u) + cp.sum_squares(z - point) / (2 * step)
    cost += 0.1 * cp.norm1(z) if regularizer == "l1" else 0
    constraints = {"ball": [cp.norm(z) <= 0.6], "box": [cp.abs(z) <= 0.4]}.get(regularizer, [])
    cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")
    return z.value


def one_step(problem, rate, params, sample):
    method = ProxLinear(rate)
    return method.step(problem, None, params, method.init(problem, params, sample), sample)[0]


@pytest.mark.parametrize(("outer", "expected"), [("absolute", 5), ("hinge", 3), (0.25, 2.25)])
def test_the_loss_sums_the_outer_function_over_the_residual(outer, expected):
    assert Composite(lambda w, x: w * x, 0.0, outer).loss(1.0, jnp.array([3.0, -2.0])) == expected


def test_the_envelope_of_a_double_well_matches_its_closed_form(dtype):
    problem, law = Composite(lambda w, x: w**2 - x, 1.0, weak_convexity=2), dj.IID([1.0]).law
    points = np.array([0, 0.2, 0.5, 0.7, 1, 1.001, 1.3, 1.5, 3, 1e4])
    nearest = np.where(points <= 0.5, 2 * points, np.where(points <= 1.5, 1, 2 * points / 3))
    values = jax.jit(jax.vmap(lambda x: dj.MoreauGradient()(problem, law, x)))(points)
    tolerance = 2e-5 if dtype == "float32" else 1e-7
    np.testing.assert_allclose(values, 4 * abs(points - nearest), tolerance, tolerance / 10)


@pytest.mark.parametrize(("outer", "regularizer"), CASES[:2])
@pytest.mark.slow
def test_the_proximal_point_matches_cvxpy(outer, regularizer):
    weights = np.random.default_rng(1).dirichlet(np.ones(60))
    problem = Composite(misfit, POINT, outer, REGULARIZERS[regularizer])
    expected = by_cvxpy(outer, regularizer, FEATURES, TARGETS, weights, POINT, 5.0)

    def both(point):
        parts = problem, lambda _: ((FEATURES, TARGETS), weights), point
        return dj.theory.proximal_point(*parts, 0.2), dj.GradientMapping(5.0)(*parts)

    nearest, mapping = jax.jit(both)(POINT)
    np.testing.assert_allclose(nearest, expected, atol=1e-4)
    np.testing.assert_allclose(mapping, np.linalg.norm(POINT - expected) / 5, rtol=1e-3)


@pytest.mark.slow
def test_a_pytree_with_a_vector_residual_matches_cvxpy():
    problem = Composite(lambda w, x: x[1] - x[0] @ jnp.append(w["a"], w["b"]), 0.0, 0.9, dj.L1(0.1))
    law = dj.IID((FEATURES.reshape(20, 3, 4), TARGETS.reshape(20, 3))).law
    point = {"a": POINT[:3], "b": POINT[3]}
    found = jax.jit(lambda x: dj.theory.proximal_point(problem, law, x, 1.0))(point)
    expected = by_cvxpy(0.9, "l1", FEATURES, TARGETS, np.full(60, 1 / 20), POINT, 1.0)
    np.testing.assert_allclose(np.append(found["a"], found["b"]), expected, atol=1e-4)


@pytest.mark.slow
def test_a_residual_that_curves_upwards_needs_no_large_rho_hat():
    problem = Composite(lambda w, x: 50 * jnp.sum(w**2) - x, np.ones(2), "hinge")
    measure, law = dj.MoreauGradient(1.0), dj.IID([50.0]).law
    points = jnp.array([[0.3, 0.4], [3, 4], [300, 400]])
    values = jax.jit(jax.vmap(lambda x: measure(problem, law, x)))(points)
    np.testing.assert_allclose(values, [0, 4, 500 * 100 / 101], rtol=1e-4)


@pytest.mark.slow
def test_a_rho_hat_below_the_weak_convexity_gives_no_value():
    law = dj.IID([1.0]).law
    with pytest.raises(ValueError, match="rho_hat is too small.*curvature −2"):
        dj.MoreauGradient(1.5)(Composite(lambda w, x: w**2 - x, 1.0), law, 0.1)
    with pytest.raises(ValueError, match="greater than the problem's weak_convexity"):
        dj.MoreauGradient(1.5)(Composite(lambda w, x: w**2 - x, 1.0, weak_convexity=2), law, 0.1)


@pytest.mark.parametrize(
    ("outer", "regularizer", "rows"), [*((*case, 1) for case in CASES), (0.9, "box", 6)]
)
def test_a_step_minimises_the_linearised_loss(outer, regularizer, rows):
    """The residual is y − (aᵀw)², whose linearisation is y + (aᵀθ)² − 2(aᵀθ)·aᵀz."""
    problem = Composite(
        lambda w, x: x[1] - (x[0] @ w) ** 2, POINT, outer, REGULARIZERS[regularizer]
    )
    a, y, rates = FEATURES[:rows], TARGETS[:rows] ** 2, np.array([0.01, 1.0, 100.0])
    stepping, sample = (problem, (a[0], y[0])) if rows == 1 else (problem.batched(), (a, y))
    found = jax.jit(jax.vmap(lambda rate: one_step(stepping, rate, POINT, sample)))(rates)
    model = 2 * (a @ POINT)[:, None] * a, y + (a @ POINT) ** 2, np.full(rows, 1 / rows)
    expected = [by_cvxpy(outer, regularizer, *model, POINT, rate) for rate in rates]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_sweep_matches_a_numpy_loop(x64):
    rate = dj.InverseSqrt(dj.Axis("c", [0.1, 30.0]))
    problem = Composite(lambda w, x: (x[0] @ w) ** 2 - x[1], POINT)
    stream, measures = dj.streams.Recorded((FEATURES, TARGETS**2)), {"w": dj.theory.Parameters()}
    result = dj.sweep(problem, stream, {"a": ProxLinear(rate)}, measures, seeds=1, samples=20)
    for c in [0.1, 30.0]:
        w = POINT
        for t, (a, y) in enumerate(zip(FEATURES[:20], TARGETS[:20] ** 2, strict=True), 1):
            slope, step = 2 * (a @ w) * a, c / np.sqrt(t)
            w = w - step * np.clip(((a @ w) ** 2 - y) / (step * slope @ slope), -1, 1) * slope
        np.testing.assert_allclose(result["a"]["w"].sel(c=c, samples=20, seed=0), w, atol=1e-10)


def test_a_flat_residual_and_a_step_of_zero_leave_the_point_alone():
    problem = Composite(lambda w, x: w**2 - x, 0.0)
    assert one_step(problem, 1.0, 0.0, 1.0) == 0
    assert one_step(problem, lambda count: 0.0, 0.5, 1.0) == 0.5


def test_prox_linear_keeps_the_contract_of_a_method():
    stream = dj.Refresh((FEATURES, TARGETS), 2)
    problem = Composite(misfit, POINT, "absolute", dj.Ball(0.6))
    check_method(ProxLinear(1.0), problem, stream)


@pytest.mark.slow
def test_a_config_over_pinball_levels_ends_at_the_quantiles(tmp_path):
    (tmp_path / "mine.py").write_text("def residual(w, x):\n    return x - w\n")
    (tmp_path / "mine.toml").write_text(f"""
        seeds = 4
        samples = 20_000
        methods.a = {{ use = "ProxLinear", learning_rate = {{ use = "InverseSqrt", c = 0.1 }} }}
        measures = {{ w.use = "Parameters", m.use = "MoreauGradient" }}
        [problem]
        use = "Composite"
        residual = "mine.py:residual"
        init = 0.5
        outer = {{ sweep = [0.125, 0.725] }}
        [stream]
        use = "Batched"
        n = 4
        stream = {{ use = "IID", values = {np.linspace(0, 1, 21).tolist()} }}
    """)
    node = load_config(tmp_path / "mine.toml").run()["a"]
    np.testing.assert_allclose(node["w"].isel(samples=-1).mean("seed"), [0.1, 0.75], atol=0.02)
    assert node["m"].attrs["rho_hat"] == 2 and node["m"].notnull().all()
    assert (node["m"].isel(samples=-1) < node["m"].isel(samples=0) / 5).all()


@pytest.mark.slow
def test_the_chosen_rho_hat_exceeds_the_weak_convexity_of_phase_retrieval():
    problem = Composite(lambda w, x: (x[0] @ w) ** 2 - x[1], POINT)
    bound = 2 * np.linalg.eigvalsh(FEATURES.T @ FEATURES / 60)[-1]
    chosen = dj.MoreauGradient().prepare(problem, dj.IID((FEATURES, TARGETS**2)))
    assert 2.8 * bound < chosen.attributes["rho_hat"] < 5.7 * bound


@pytest.mark.slow
def test_a_residual_with_a_kink_of_its_own_is_refused():
    problem = Composite(lambda w, x: jax.nn.relu(x[0] @ w) - x[1], POINT)
    with pytest.raises(ValueError, match="kink of its own"):
        dj.MoreauGradient().prepare(problem, dj.IID((FEATURES, TARGETS)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Composite(misfit, POINT, "hing"), "did you mean 'hinge'"),
        (lambda: Composite(misfit, POINT, "pinball"), "such as 0.9"),
        (lambda: Composite(misfit, POINT, 1), "between 0 and 1"),
        (lambda: Composite(misfit, POINT, weak_convexity=-1), "at least 0"),
        (lambda: Composite(lambda w, x: (w, x), 0.0).loss(0.0, 1.0), "one real array"),
        (lambda: ProxLinear(0), "greater than 0"),
        (lambda: ProxLinear(1.0).check(dj.QuarticBox()), "Composite"),
        (lambda: dj.theory.StationarityGap().check(Composite(misfit, POINT)), "MoreauGradient"),
        (lambda: dj.theory.Constants.from_problem(Composite(misfit, POINT), None), "smooth loss"),
    ],
)
def test_wrong_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
