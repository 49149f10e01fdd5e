"""The Moreau gradient of a smooth loss with no constant given: its solve, ρ̂ and refusals."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import depjax as dj

ZERO = dj.IID([0.0])
SGD = {"sgd": dj.Gradient(dj.sgd, learning_rate=0.05)}
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(40, 3))
DATA = dj.IID((FEATURES, np.sin(FEATURES @ [1.0, -2.0, 0.5])))


def quadratic(curvatures, regularizer=None):
    a = np.asarray(curvatures, float)
    return dj.Problem(lambda w, x: jnp.sum(a * w**2) / 2, np.zeros(len(a)), regularizer)


def readings(measure, problem, points, law=ZERO.law):
    found = jax.jit(jax.vmap(lambda x: measure.certify(problem, law, x)))(jnp.asarray(points))
    return np.asarray(found.value), np.asarray(found.doubt)


def chosen(problem, stream):
    return dj.MoreauGradient().prepare(problem, stream).attributes["rho_hat"]


def network(activation):
    def loss(w, sample):
        return (activation(sample[0] @ w["hidden"]) @ w["output"] - sample[1]) ** 2

    def init(key):
        first, second = jax.random.split(key)
        return {"hidden": jax.random.normal(first, (3, 8)), "output": jax.random.normal(second, 8)}

    return dj.Problem(loss, init)


@jax.jit
def of_linear_field(matrix, rho_hat, points):
    """Readings for G = matrix·θ. All matrices share one compilation."""
    problem = dj.Problem(lambda w, x: w @ jax.lax.stop_gradient(matrix @ w), points[0])
    return jax.vmap(lambda x: dj.MoreauGradient(rho_hat).certify(problem, ZERO.law, x))(points)


POINTS = RNG.normal(size=(3, 12)) * [[1e-3], [1], [100]]
TURN = np.kron(np.eye(6), [[0.0, 4.0], [-4.0, 0.0]])
FIELDS = {
    "stiff": (np.diag([1.0, 1e4] * 6), 1.0),
    "very stiff": (np.diag(np.geomspace(0.01, 1e6, 12)), 1.0),
    "convex at a small rho_hat": (np.diag([0.0, 3.0, 10.0] * 4), 1e-3),
    "just above the negative curvature": (np.diag([-1.0, 3.0, 1e3] * 4), 1.1),
    "rotating": (np.eye(12) + TURN, 0.1),
}


@pytest.mark.parametrize("name", FIELDS)
def test_linear_fields_match_their_closed_form(dtype, name):
    matrix, rho_hat = FIELDS[name]
    values, doubts = of_linear_field(matrix, rho_hat, POINTS)
    inner = matrix + rho_hat * np.eye(12)
    expected = rho_hat * np.linalg.norm(np.linalg.solve(inner, matrix @ POINTS.T), axis=0)
    # Rounding the gradient can move θ̂ by the precision times the inner condition number.
    rounding = np.finfo(dtype).eps * np.linalg.cond(inner)
    tolerance = np.clip(rounding, 1e-5, 1e-3) if dtype == "float32" else 1e-8
    np.testing.assert_allclose(values, expected, rtol=tolerance)
    assert not doubts.any()


@pytest.mark.parametrize("curvatures", [[-3.0, -3.0], [-1.2, 9e3]], ids=["plain", "stiff"])
def test_curvature_below_minus_rho_hat_is_never_certified(curvatures):
    _, doubts = of_linear_field(np.diag(curvatures * 6), 1.0, POINTS)
    assert (doubts > 0).all()
    assert "rho_hat is too small" in dj.MoreauGradient().explain(doubts[0])


@pytest.mark.parametrize("regularizer", [dj.Ball(1.0), dj.L1(2.0)], ids=repr)
@pytest.mark.slow
def test_a_stiff_loss_with_a_regularizer_matches_cvxpy(regularizer):
    cp = pytest.importorskip("cvxpy")
    rng = np.random.default_rng(2)
    root = np.geomspace(1, 100, 6)[:, None] * np.linalg.qr(rng.normal(size=(6, 6)))[0]
    target, point, z = rng.normal(size=6), rng.uniform(-0.3, 0.3, 6), cp.Variable(6)
    problem = dj.Problem(lambda w, x: jnp.sum((root @ (w - target)) ** 2) / 2, point, regularizer)
    cost = cp.sum_squares(root @ (z - target)) / 2 + cp.sum_squares(z - point) / 2
    constraints = [cp.norm(z) <= 1] if isinstance(regularizer, dj.Ball) else []
    cp.Problem(cp.Minimize(cost if constraints else cost + 2 * cp.norm1(z)), constraints).solve(
        solver="CLARABEL"
    )
    nearest = dj.theory.proximal_point(problem, ZERO.law, point, rho_hat=1.0)
    np.testing.assert_allclose(nearest, z.value, atol=1e-3)


@pytest.mark.slow
def test_a_first_step_that_overflows_is_taken_back():
    problem, points = dj.Problem(lambda w, x: jnp.cosh(w), 0.0), [0.1, 10.0, 30.0]
    values, doubts = readings(dj.MoreauGradient(0.5), problem, points)
    nearest = [scipy.optimize.brentq(lambda z, t=t: np.sinh(z) + (z - t) / 2, 0, t) for t in points]
    np.testing.assert_allclose(values, (points - np.array(nearest)) / 2, rtol=1e-4)
    assert not doubts.any()


@pytest.mark.slow
def test_a_direct_call_that_is_not_certified_says_what_to_write():
    with pytest.raises(ValueError, match=r"rho_hat is too small.*−2\.99.*rho_hat=12"):
        dj.MoreauGradient(1.0)(quadratic([-3.0]), ZERO.law, np.ones(1))


@pytest.mark.slow
def test_a_withheld_reading_is_not_divergence():
    problem = dj.Problem(lambda w, x: jnp.cos(w), init=2.5)  # the curvature is −cos w
    methods = {"up": dj.Gradient(optax.scale, step_size=dj.Axis("step", [0.001, 0.3]))}
    with warnings.catch_warnings(action="ignore"):
        node = dj.sweep(problem, ZERO, methods, {"m": dj.MoreauGradient(0.5)}, seeds=2, samples=13)
    values = node["up"]["m"]
    with pytest.raises(ValueError, match="lack readings.*rho_hat is too small"):
        dj.analysis.tune(node, "m")
    assert np.isnan(values.isel(seed=0, samples=-1)).values.tolist() == [False, True]
    assert not node["up"]["diverged"].any()
    assert "rho_hat is too small" in values.attrs["withheld"]


@pytest.mark.slow
def test_a_sweep_chooses_one_rho_hat_and_keeps_it_when_it_is_extended(tmp_path, capsys):
    problem = dj.Problem(lambda w, x: (w[0] ** 2 - x * w[1] ** 2) / 2, np.ones(2), dj.Box(-1, 1))
    measures = {"m": dj.MoreauGradient(), "w": dj.theory.Parameters()}

    def rho_hat(bends, seeds, samples, **flags):
        stream = dj.Axis("bend", {bend: dj.IID([bend]) for bend in bends})
        sizes = {"seeds": seeds, "samples": samples, "out": tmp_path / "a.nc"}
        node = dj.sweep(problem, stream, SGD, measures, **sizes, **flags)["sgd"]
        # The second coordinate stays on its face, so only the first one moves to θ̂.
        found, first = node["m"].attrs["rho_hat"], node["w"].values[..., 0]
        np.testing.assert_allclose(node["m"], found / (found + 1) * first, rtol=1e-5)
        return found

    assert rho_hat([1.0, 2.0], seeds=1, samples=2) == 8
    assert rho_hat([4.0, 1.0, 2.0], seeds=2, samples=4) == 8
    assert "reused 16.7% of sgd" in capsys.readouterr().err
    (tmp_path / "a.nc").unlink()  # as after an interruption, only the saved state is left
    assert rho_hat([4.0, 1.0, 2.0], seeds=2, samples=4) == 8
    assert rho_hat([4.0, 1.0, 2.0], seeds=2, samples=4, update=True) == 16


@pytest.mark.slow
def test_an_edit_of_the_loss_or_of_the_data_is_seen():
    weights = {"array": np.ones(2)}
    loss = jax.jit(lambda w, x: x * jnp.sum(weights["array"] * w**2) / 2)
    problem = dj.Problem(loss, np.ones(2))
    assert chosen(problem, dj.IID([1.0])) == 2
    assert chosen(problem, dj.IID([2.0])) == 4
    weights["array"] = np.array([1.0, 2.0])
    assert chosen(problem, dj.IID([2.0])) == 8


@pytest.mark.slow
def test_the_choice_sees_the_rotation_behind_a_stop_gradient():
    problem = dj.Problem(lambda w, x: w @ jax.lax.stop_gradient(w + TURN[:2, :2] @ w), np.ones(2))
    assert chosen(problem, ZERO) == 16


@pytest.mark.slow
def test_post_processing_needs_no_constant():
    problem = dj.Problem(lambda w, x: 2 * (w - x) ** 2, 1.0)
    measures = {"w": dj.theory.PostProcessed(dj.theory.Parameters())}
    after = dj.sweep(problem, ZERO, SGD, measures, seeds=1, samples=1)["sgd"]["w"]
    assert after.attrs["postprocessing_step"] == 1 / 8
    np.testing.assert_allclose(after, [[0.8 / 2]], rtol=1e-6)


@pytest.mark.slow
def test_a_direct_call_chooses_as_a_sweep_does(x64):
    """The largest curvature is 8, so the step is 1/16, and only the second entry is clipped."""
    problem = quadratic([1.0, -8.0], dj.Box(-1, 1))
    assert dj.GradientMapping().prepare(problem, dj.Batched(ZERO, 2)).attributes == {"step": 1 / 16}
    value = dj.GradientMapping()(problem, ZERO.law, np.array([0.5, 0.9]))
    np.testing.assert_allclose(value, np.hypot(0.5, 0.1 * 16))


def test_a_stated_constant_is_recorded_too():
    def recorded(measure, smoothness):
        problem = dj.Problem(lambda w, x: w**2, 0.0, smoothness=smoothness)
        return measure.prepare(problem, ZERO).attributes

    assert recorded(dj.MoreauGradient(), 2.5) == {"rho_hat": 5}
    assert recorded(dj.MoreauGradient(0.1), 2.5) == {"rho_hat": 0.1}
    assert recorded(dj.MoreauGradient(), dj.Axis("rho", [2, 3])) == {"rho_hat": "by rho: 4, 6"}
    assert recorded(dj.GradientMapping(), 2.5) == {"step": 0.2}


@pytest.mark.slow
def test_the_choice_sees_curvature_that_the_start_does_not_have():
    quartic = dj.QuarticBox()  # convex at 0, with the curvature −1.25 on the faces
    problem = dj.Problem(quartic.loss, np.zeros(8), quartic.regularizer)
    assert chosen(problem, dj.IID(quartic.states)) == 4


@pytest.mark.slow
def test_a_flax_model_needs_no_constant():
    nnx = pytest.importorskip("flax.nnx")
    layers = nnx.Linear(2, 6, rngs=nnx.Rngs(0)), nnx.gelu, nnx.Linear(6, 1, rngs=nnx.Rngs(1))
    problem = dj.Problem(lambda m, x: (m(x)[0] - jnp.sin(x[0])) ** 2, nnx.Sequential(*layers))

    measures = {"m": dj.MoreauGradient(), "g": dj.GradientMapping()}
    stream = dj.Refresh(FEATURES[:, :2] / 2, 2)
    result = dj.sweep(problem, stream, SGD, measures, seeds=2, samples=500, checkpoints=[0, 500])
    moreau, gradient = result["sgd"]["m"], result["sgd"]["g"]
    assert moreau.attrs["rho_hat"] > 0 and gradient.attrs["step"] > 0
    assert (moreau.sel(samples=500) < moreau.sel(samples=0) / 3).all()
    assert ((moreau > gradient / 10) & (moreau < 2 * gradient)).all()


KINKED = {
    "absolute": dj.Problem(lambda w, x: abs(x[0] @ w - x[1]), np.zeros(3), smoothness=5.0),
    "l1 in the loss": dj.Problem(
        lambda w, x: (x[0] @ w - x[1]) ** 2 + abs(w).sum() / 50, np.ones(3)
    ),
    "relu": network(jax.nn.relu),
}


@pytest.mark.parametrize(
    "name", ["absolute", *(pytest.param(x, marks=pytest.mark.slow) for x in list(KINKED)[1:])]
)
def test_a_plain_loss_with_a_kink_is_sent_to_composite(name):
    with pytest.raises(ValueError, match="has a kink.*Composite.*ReLU.*GradientMapping") as caught:
        dj.sweep(KINKED[name], DATA, SGD, {"m": dj.MoreauGradient()}, seeds=1, samples=1)
    assert "raise" not in str(caught.value)


@pytest.mark.slow
def test_a_smooth_loss_that_is_written_with_branches_is_accepted():
    outers = [
        lambda u: optax.huber_loss(u, delta=0.01),
        lambda u: jnp.maximum(0, 1 - u) ** 2,
        lambda u: -jnp.log(jnp.clip(jax.nn.sigmoid(u), 1e-7, 1 - 1e-7)),
        lambda u: jax.nn.softplus(5e4 * u),  # a logistic loss on features that are not scaled
        jax.nn.elu,
        lambda u: jnp.maximum(0, 1 - u),
    ]

    def loss(which, w, x):
        return jax.lax.switch(which.astype(int), outers, x[0] @ w - x[1])

    problem = dj.Problem(eqx.Partial(loss, dj.Axis("outer", np.arange(5.0))), np.zeros(3))
    assert dj.MoreauGradient(1.0).prepare(problem, DATA).attributes == {"rho_hat": 1}
    with pytest.raises(ValueError, match="has a kink"):
        dj.MoreauGradient(1.0).prepare(dj.Problem(eqx.Partial(loss, 5.0), np.zeros(3)), DATA)


@pytest.mark.slow
def test_a_kink_that_only_the_solve_meets_is_withheld(x64):
    problem, measure = dj.Problem(lambda w, x: abs(w).sum(), np.ones(2)), dj.MoreauGradient(1.0)
    values, doubts = readings(measure, problem, [[2.0, 3.0], [0.1, 3.0]])
    assert values[0] == pytest.approx(2**0.5) and doubts[0] == 0
    assert "Composite" in measure.explain(doubts[1]) and doubts[1] > 0


@pytest.mark.slow
def test_rounding_on_a_face_is_not_taken_for_negative_curvature():
    """These runs settle on the sphere to within rounding, where the subgradient jumps."""
    problem = dj.problems.StreamingPCA()
    methods, measures = {"a": dj.methods.MCSAG(0.03)}, {"m": dj.MoreauGradient()}
    sizes = {"seeds": 16, "samples": 10_000, "checkpoints": range(5000, 10_001, 250)}
    readings = dj.sweep(problem, dj.IID(problem.states), methods, measures, **sizes)["a"]["m"]
    assert np.isfinite(readings).all() and readings.isel(samples=-1).max() < 1e-4
