"""Every set and penalty against cvxpy, and against the properties of a proximal map."""

import functools

import cvxpy as cp
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax import prox
from depjax.prox.products import is_set

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

STEP = 0.7
ROWS = np.random.default_rng(0).normal(size=(3, 6))
ROWS[2] = ROWS[0] - 2 * ROWS[1]
LOWER = np.array([-1.0, 0.0, 0.2, -np.inf, -0.5, 0.5])
NONE = 0 * cp.Constant(1.0)


def on(*constraints):
    return NONE, list(constraints)


def ball(y, radius):
    return cp.norm(cp.vec(y, order="C")) <= radius


def simplex(y, radius):
    return y >= 0, cp.sum(y) == radius


def groups(y):
    return cp.norm(y[:2]) + cp.norm(y[2:5]) + cp.abs(y[5])


def pair(vector):
    return {"a": vector[:2], "b": vector[2:].reshape(2, 2)}


# name: (regularizer, shape, y -> (penalty, constraints))
TABLE = {
    "Unconstrained": (prox.Unconstrained(), (6,), lambda y: on()),
    "Box": (prox.Box(LOWER, 0.5), (6,), lambda y: on(y >= np.maximum(LOWER, -1e3), y <= 0.5)),
    "NonNegative": (prox.NonNegative(), (6,), lambda y: on(y >= 0)),
    "LInfBall": (prox.LInfBall(0.5), (6,), lambda y: on(cp.abs(y) <= 0.5)),
    "Ball": (prox.Ball(1.5), (6,), lambda y: on(ball(y, 1.5))),
    "NonNegativeBall": (prox.NonNegativeBall(0.8), (6,), lambda y: on(y >= 0, ball(y, 0.8))),
    "L1Ball": (prox.L1Ball(2.0), (6,), lambda y: on(cp.norm1(y) <= 2)),
    "Simplex": (prox.Simplex(2.0), (6,), lambda y: on(*simplex(y, 2))),
    "Simplex long": (prox.Simplex(3.0), (40,), lambda y: on(*simplex(y, 3))),
    "CappedSimplex": (prox.CappedSimplex(0.3), (6,), lambda y: on(*simplex(y, 1), y <= 0.3)),
    "HalfSpace": (prox.HalfSpace(ROWS[0], -0.3), (6,), lambda y: on(ROWS[0] @ y <= -0.3)),
    "Affine": (prox.Affine(ROWS, [1, 2, -3]), (6,), lambda y: on(ROWS[:2] @ y == [1, 2])),
    "PSDCone": (prox.PSDCone(), (3, 3), lambda y: on(y == y.T, y >> 0)),
    "NuclearBall": (prox.NuclearBall(2.0), (2, 3), lambda y: on(cp.normNuc(y) <= 2)),
    "PerColumn": (
        prox.PerColumn(prox.NonNegativeBall(1.0)),
        (40, 2),
        lambda y: on(y >= 0, ball(y[:, 0], 1), ball(y[:, 1], 1)),
    ),
    "Intersection": (
        prox.Intersection([prox.Ball(1.0), prox.Box(-0.5, 0.6)], iterations=1000),
        (6,),
        lambda y: on(ball(y, 1), y >= -0.5, y <= 0.6),
    ),
    "L1": (prox.L1(0.5), (6,), lambda y: (0.5 * cp.norm1(y), [])),
    "SquaredL2": (prox.SquaredL2(0.5), (6,), lambda y: (0.25 * cp.sum_squares(y), [])),
    "ElasticNet": (
        prox.ElasticNet(0.5, 2),
        (6,),
        lambda y: (cp.norm1(y) / 2 + cp.sum_squares(y), []),
    ),
    "GroupLasso": (prox.GroupLasso(1.2, [7, 7, 2, 2, 2, 9]), (6,), lambda y: (1.2 * groups(y), [])),
    "NuclearNorm": (prox.NuclearNorm(1.5), (3, 2), lambda y: (1.5 * cp.normNuc(y), [])),
    "PerLeaf": (
        prox.PerLeaf({"a": prox.L1(0.5), "b": prox.Box(0, 1)}),
        (6,),
        lambda y: (0.5 * cp.norm1(y[:2]), [y[2:] >= 0, y[2:] <= 1]),
    ),
    "Constrained": (
        prox.Constrained(prox.ElasticNet(0.5, 2), prox.Box(-0.2, 0.4)),
        (6,),
        lambda y: (cp.norm1(y) / 2 + cp.sum_squares(y), [y >= -0.2, y <= 0.4]),
    ),
}
# These share all of their code with the rows above, so they are only compared with cvxpy.
PAIRS = {
    f"L1 on {name}": (
        prox.Constrained(prox.L1(0.5), TABLE[name][0]),
        TABLE[name][1],
        lambda y, name=name: (0.5 * cp.sum(cp.abs(y)), TABLE[name][2](y)[1]),
    )
    for name in ["Box", "Ball", "NonNegativeBall", "L1Ball", "Simplex", "PerColumn"]
} | {
    "ElasticNet on CappedSimplex": (
        prox.Constrained(prox.ElasticNet(0.5, 2), prox.CappedSimplex(0.3)),
        (6,),
        lambda y: (cp.norm1(y) / 2 + cp.sum_squares(y), [*simplex(y, 1), y <= 0.3]),
    ),
    "SquaredL2 on Affine": (
        prox.Constrained(prox.SquaredL2(2.0), TABLE["Affine"][0]),
        (6,),
        lambda y: (cp.sum_squares(y), TABLE["Affine"][2](y)[1]),
    ),
    "GroupLasso on Ball": (
        prox.Constrained(TABLE["GroupLasso"][0], prox.Ball(0.5)),
        (6,),
        lambda y: (1.2 * groups(y), [ball(y, 0.5)]),
    ),
    "NuclearNorm on Ball": (
        prox.Constrained(prox.NuclearNorm(1.0), prox.Ball(1.0)),
        (3, 2),
        lambda y: (cp.normNuc(y), [ball(y, 1)]),
    ),
    "NuclearNorm on NuclearBall": (
        prox.Constrained(prox.NuclearNorm(1.0), prox.NuclearBall(1.0)),
        (3, 2),
        lambda y: (cp.normNuc(y), [cp.normNuc(y) <= 1]),
    ),
}


class OwnBall:
    def project(self, x):
        return x * jnp.minimum(1, 1.5 / jnp.linalg.norm(x))


class OwnNorm:
    def prox(self, x, step):
        return x * jnp.maximum(1 - step / jnp.linalg.norm(x), 0)

    def value(self, x):
        return jnp.linalg.norm(x)


# These offer a prox with a single step, and nothing else.
OWN = {
    "own set": (prox.as_regularizer(OwnBall()), (6,), lambda y: on(ball(y, 1.5))),
    "own penalty": (prox.as_regularizer(OwnNorm()), (6,), lambda y: (cp.norm(y), [])),
}
ALL = TABLE | PAIRS | OWN
NO_DISTANCE = {
    *OWN,
    "Intersection",
    "GroupLasso on Ball",
    "NuclearNorm on Ball",
    "NuclearNorm on NuclearBall",
}


def points(name, seed, dtype=float):
    """Sixty points, from well inside the sets to well outside."""
    shape = ALL[name][1]
    scales = np.resize([2.0, 0.1, 1.0, 6.0], 60).reshape(-1, *[1] * len(shape))
    return (scales * np.random.default_rng(seed).normal(size=(60, *shape))).astype(dtype)


def call(name, method, *arguments):
    """A method of the row's regularizer; PerLeaf sees each vector as a pytree."""
    if name == "PerLeaf":
        arguments = [pair(a) if np.ndim(a) else a for a in arguments]
    result = getattr(ALL[name][0], method)(*arguments)
    return (
        jnp.concatenate([result["a"], result["b"].ravel()]) if isinstance(result, dict) else result
    )


def compile_batch(function):
    """Compilation is most of this file's time; test_cases.py runs the optimised code."""
    return jax.jit(jax.vmap(function), compiler_options={"xla_backend_optimization_level": 0})


@functools.cache
def batched(name, method):
    compiled = compile_batch(functools.partial(call, name, method))
    return lambda *arrays: np.asarray(compiled(*arrays))


def apply(name, x, step=STEP):
    return batched(name, "prox")(x, np.full(len(x), step, x.dtype))


def lengths(batch):
    return np.linalg.norm(batch.reshape(len(batch), -1), axis=1)


def solve(objective, constraints):
    cp.Problem(cp.Minimize(objective), constraints).solve(
        cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-12, tol_feas=1e-11
    )


def conic_prox(name, x, step=STEP):
    """The y that minimises r(y) + Σ (y − x)²/(2·step), and r(y)."""
    y = cp.Variable(x.shape)
    penalty, constraints = ALL[name][2](y)
    solve(penalty + cp.sum_squares(cp.multiply(y - x, step**-0.5)) / 2, constraints)
    return y.value, penalty.value


def l1_slope(y, d):
    """The directional derivative of ‖·‖₁ at y."""
    return np.sign(y) @ d + (y == 0) @ cp.abs(d)


def inward(y, d, radius):
    return (np.linalg.norm(y) > radius - 1e-12) * y @ d <= 0


# name: (y, d) -> the constraints that put d in the tangent cone at y
TANGENTS = {
    "Box": lambda y, d: [cp.multiply(y == LOWER, d) >= 0, cp.multiply(y == 0.5, d) <= 0],
    "Ball": lambda y, d: [inward(y, d, 1.5)],
    "NonNegativeBall": lambda y, d: [cp.multiply(y == 0, d) >= 0, inward(y, d, 0.8)],
    "Simplex": lambda y, d: [cp.multiply(y == 0, d) >= 0, cp.sum(d) == 0],
    "L1Ball": lambda y, d: [l1_slope(y, d) <= 0] if np.abs(y).sum() > 2 - 1e-12 else [],
}


def test_every_public_regularizer_has_a_row():
    assert set(prox.__all__) <= set(TABLE)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.slow
def test_prox_and_value_agree_with_cvxpy(name, x64):
    x = points(name, 1)
    y = apply(name, x)
    values = batched(name, "value")(y) if name in TABLE else None
    with jax.enable_x64(False):
        single = apply(name, x.astype(np.float32))
    np.testing.assert_allclose(single, y, atol=5e-5)
    for row in range(3):
        expected, value = conic_prox(name, x[row])
        np.testing.assert_allclose(y[row], expected, atol=2e-5)
        assert values is None or values[row] == pytest.approx(value, abs=1e-4)


def entry_steps(name, decades):
    """Steps for sixty points, which differ by up to 10^decades from entry to entry."""
    return STEP * 10 ** (
        decades * np.random.default_rng(14).uniform(-0.5, 0.5, (60, *ALL[name][1]))
    )


@pytest.mark.parametrize("name", ALL)
@pytest.mark.slow
def test_prox_with_a_step_for_each_entry_agrees_with_cvxpy(name, x64):
    x, steps = points(name, 1), entry_steps(name, 2)
    y = batched(name, "prox")(x, steps)
    values = batched(name, "value")(y)
    for row in range(4):
        expected, value = conic_prox(name, x[row], steps[row])
        np.testing.assert_allclose(y[row], expected, atol=5e-4)  # cvxpy's accuracy on a cone
        ours, theirs = (np.sum((z - x[row]) ** 2 / steps[row]) / 2 for z in (y[row], expected))
        assert ours + values[row] == pytest.approx(theirs + value, rel=1e-7, abs=1e-7)
    with jax.enable_x64(False):
        single = batched(name, "prox")(x.astype(np.float32), steps.astype(np.float32))
    assert np.all(lengths(single - y) < 3e-3 * lengths(x - y) + 1e-5)


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.slow
def test_a_stationary_point_stays_under_steps_as_unequal_as_adams(name):
    """A coordinate without a gradient has a huge step, and a frozen one a step of 0."""
    x = points(name, 1, np.float32)
    y = apply(name, x)
    slope = ((x - y) / STEP).reshape(60, -1)
    steps = np.where(slope == 0, 1e6, 0.01 / np.maximum(np.abs(slope), 0.01)).astype(np.float32)
    steps[::2, 0] = 0
    moved = y + (steps * slope).reshape(y.shape)
    found = batched(name, "prox")(moved, steps.reshape(y.shape))
    assert np.isfinite(batched(name, "value")(found)).all()
    np.testing.assert_allclose(found, y, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["Ball", "L1Ball", "Simplex", "CappedSimplex", "HalfSpace", "Affine", "GroupLasso"]
)
@pytest.mark.slow
def test_the_weighted_prox_has_the_derivative_of_finite_differences(name, x64):
    x, steps, weights = points(name, 10), entry_steps(name, 1), points(name, 12)
    turn, stretch, at = points(name, 11), steps * points(name, 13), batched(name, "prox")
    ends = [at(x + h * turn, steps + h * stretch) for h in (1e-6, -1e-6)]
    gradient = jax.grad(lambda a, s, w: jnp.vdot(w, call(name, "prox", a, s)), (0, 1))
    by_x, by_steps = compile_batch(gradient)(x, steps, weights)
    expected = (weights * np.subtract(*ends)).sum(1) / 2e-6
    np.testing.assert_allclose((by_x * turn + by_steps * stretch).sum(1), expected, atol=1e-4)


@pytest.mark.parametrize("size", [100, 1024, 5000])
@pytest.mark.slow
def test_long_vectors_land_on_a_ball_and_a_simplex_with_one_multiplier(size):
    rng = np.random.default_rng(0)
    x, steps = np.float32(rng.uniform(0.1, 1, size)), np.float32(10 ** rng.uniform(-1, 1, size))
    for constraint in prox.Ball(1.0), prox.Simplex(size / 10):
        y = np.asarray(constraint.prox(x, steps))
        assert constraint.contains(y) and not constraint.contains(1.001 * y)
        normal = y if isinstance(constraint, prox.Ball) else 1
        multipliers = ((x - y) / (steps * normal))[y > 0]
        np.testing.assert_allclose(multipliers, multipliers[0], rtol=1e-3)


def test_a_group_with_unequal_steps_meets_its_optimality_condition():
    x, steps = np.array([2.0, 3.0]), np.array([0.2, 1.0])
    y = np.asarray(prox.GroupLasso(1.0).prox(x, steps))
    np.testing.assert_allclose((x - y) / steps, y / np.linalg.norm(y), atol=1e-5)


def test_steps_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="shaped like the parameters"):
        prox.Ball().prox(np.ones(3), np.ones(2))


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.slow
def test_prox_is_feasible_idempotent_nonexpansive_and_optimal(name, dtype):
    value = batched(name, "value")
    x, other = points(name, 2, dtype), points(name, 3, dtype)
    y, z = apply(name, x), apply(name, other)
    tolerance = 100 * np.finfo(dtype).eps * (1 + lengths(x) + lengths(other))
    assert y.dtype == dtype
    assert np.isfinite(value(y)).all()
    assert np.all(lengths(y - z) <= lengths(x - other) + tolerance)
    # (x − y)/step is a subgradient of r at y.
    inner = ((x - y) * (z - y)).reshape(len(x), -1).sum(1)
    assert np.all(inner <= STEP * (value(z) - value(y)) + tolerance * (1 + lengths(x - other)))
    if is_set(TABLE[name][0]):
        assert np.all(lengths(apply(name, y) - y) <= tolerance)
        assert np.isinf(value(x)[lengths(x - y) > 1e-3]).all()


@pytest.mark.parametrize("name", TABLE)
def test_nan_spreads_and_infinity_ends(name):
    x = points(name, 4, np.float32)
    flat = x.reshape(len(x), -1)
    flat[0, 1], flat[1], flat[2, 1], flat[3], flat[4, :2] = np.nan, np.nan, np.inf, -np.inf, 3e38
    y = apply(name, x)
    assert np.isnan(y[0]).any()
    assert np.isnan(y[1]).all()
    assert np.isfinite(y[5:]).all()


@pytest.mark.parametrize("name", sorted(set(ALL) - NO_DISTANCE))
@pytest.mark.slow
def test_distance_is_the_limit_of_the_gradient_mapping(name, x64):
    x, gradient = points(name, 5), points(name, 6)[::-1]
    y, distance = apply(name, x), batched(name, "distance")
    limit = lengths(apply(name, y - 1e-8 * gradient, 1e-8) - y) / 1e-8
    np.testing.assert_allclose(distance(y, gradient), limit, atol=1e-4)
    assert distance(y, (y - x) / STEP).max() < 1e-12


@pytest.mark.parametrize("weight", [0, 0.5])
@pytest.mark.parametrize("constraint", TANGENTS)
@pytest.mark.slow
def test_distance_agrees_with_a_conic_solver(constraint, weight, x64):
    """dist(0, ∂φ) is the length of the d that minimises φ′(y; d) + ‖d‖²/2."""
    name = f"L1 on {constraint}" if weight else constraint
    y, gradient = apply(name, points(name, 5)), points(name, 6)[::-1]
    found, d = batched(name, "distance")(y, gradient), cp.Variable(6)
    for row in range(4):
        slope = gradient[row] @ d + weight * l1_slope(y[row], d)
        solve(slope + cp.sum_squares(d) / 2, TANGENTS[constraint](y[row], d))
        assert found[row] == pytest.approx(np.linalg.norm(d.value), abs=1e-5)


@pytest.mark.parametrize(
    "name", ["Ball", "L1Ball", "Simplex", "HalfSpace", "PSDCone", "NuclearNorm"]
)
@pytest.mark.slow
def test_distance_sees_the_faces_that_float32_misses_by_rounding(name):
    x = points(name, 7, np.float32)
    y = apply(name, x)
    assert batched(name, "distance")(y, (y - x) / STEP).max() < 1e-4


@pytest.mark.parametrize(
    "name",
    ["Box", "PerColumn", "ElasticNet", "GroupLasso", "NuclearNorm", "PerLeaf", "Constrained"],
)
def test_gradient_mapping_is_equation_9(name, x64):
    x, gradient = points(name, 8), points(name, 9)
    expected = (x - apply(name, x - STEP * gradient)) / STEP
    found = batched(name, "gradient_mapping")(x, gradient, np.full(len(x), STEP))
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.slow
def test_reverse_mode_agrees_with_finite_differences(name, x64):
    x, direction, weights = points(name, 10), points(name, 11), points(name, 12)
    if name in ("PSDCone", "NuclearBall", "NuclearNorm"):  # repeated eigenvalues
        x[0], x[1] = 3 * np.eye(*x.shape[1:]), 0.1 * np.eye(*x.shape[1:])
    if name in ("Ball", "L1Ball", "NuclearBall", "NuclearNorm", "GroupLasso"):
        x[2] = 0
    change = (apply(name, x + 1e-6 * direction) - apply(name, x - 1e-6 * direction)) / 2e-6
    gradient = jax.grad(lambda a, w: jnp.vdot(w, call(name, "prox", a, STEP)))
    found = np.asarray(compile_batch(gradient)(x, weights)) * direction
    np.testing.assert_allclose(
        found.reshape(60, -1).sum(1), (weights * change).reshape(60, -1).sum(1), atol=1e-4
    )


@pytest.mark.parametrize("name", TABLE)
def test_traced_float64_fields_leave_the_dtype_alone(name, x64):
    regularizer, shape, _ = TABLE[name]
    traced = jax.tree.map(lambda leaf: np.asarray(leaf), regularizer)
    for dtype in (np.float32, np.float16):
        x = np.ones(shape, dtype)
        result = eqx.filter_eval_shape(
            lambda r, a, step: r.prox(a, step),
            traced,
            pair(x) if name == "PerLeaf" else x,
            np.ones(()),
        )
        assert {leaf.dtype for leaf in jax.tree.leaves(result)} == {np.dtype(dtype)}


@pytest.mark.parametrize("name", ["L1", "GroupLasso", "NuclearNorm"])
def test_lipschitz_is_the_largest_subgradient(name, x64):
    x = 1e4 * points(name, 13)
    subgradients = (x - apply(name, x)) / STEP
    assert lengths(subgradients).max() == pytest.approx(float(TABLE[name][0].lipschitz(x[0])))


@pytest.fixture
def compilations():
    """The programs that JAX has compiled, or fetched from its cache on disk, during the test."""
    found = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 1)()
    assert found
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.slow
def test_nothing_compiles_twice_outside_jit(name, compilations):
    def use(regularizer, x):
        x = pair(x) if name == "PerLeaf" else x
        y = regularizer.prox(x, STEP)
        regularizer.value(y)
        regularizer.gradient_mapping(y, x, STEP)
        if name not in NO_DISTANCE:
            regularizer.distance(y, x)
        optimizer = dj.proximal(dj.sgd(0.1), regularizer)
        optimizer.update(x, optimizer.init(y), y)

    first, second = points(name, 0, np.float32)[:2]
    use(TABLE[name][0], first)
    compilations.clear()
    use(jax.tree.map(lambda x: 1.1 * x if type(x) is float else x, TABLE[name][0]), second)
    assert not compilations


@pytest.mark.slow
def test_the_other_inner_loops_compile_once_too(compilations):
    problem = dj.problems.DictionaryLearning(2, 1, tolerance=0.1)
    chain = dj.streams.StateDependentChain(lambda p: jnp.array([[1 - p, p], [p, 1 - p]]), [0, 1])
    for number in (0.25, 0.5):
        compilations.clear()
        problem.loss(np.full((2, 1), number), np.ones(2))
        problem.gradient(np.full((2, 1), number), np.ones(2))
        chain.law(number)
    assert not compilations


@pytest.mark.parametrize("base", [object, dj.base.Set])
def test_a_set_of_the_users_is_never_served_from_a_stale_program(base):
    setting = {}

    class Capped(base):
        def project(self, x):
            return jnp.minimum(x, setting["cap"])

    both = prox.Intersection([Capped(), prox.NonNegative()])
    for setting["cap"] in (1.0, 2.0):
        assert both.project(5.0) == setting["cap"]
