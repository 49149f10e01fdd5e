"""Sparse rows in JAX code and in streams, against the same rows as a dense array."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import csr_array

import depjax as dj
from depjax.streams import SparseRows

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(12, 40)) * (RNG.random((12, 40)) < 0.2)
DENSE[0], DENSE[5], DENSE[11] = 0, RNG.normal(size=40), 0  # empty rows, and a very long one
ROWS = SparseRows(csr_array(DENSE))
POINTS, MATRIX = RNG.normal(size=(3, 40)), RNG.normal(size=(40, 2))
PICKS = np.array([[5, 0, 5, 3], [11, 11, 0, 0], [1, 2, 7, 9]])


def test_products_and_their_derivatives_under_every_kind_of_vmap(x64):
    def loss(w, rows):
        return jnp.sum(jnp.sin(rows @ w))

    def everything(table):
        picked, point, gradient = table[PICKS], POINTS[0], jax.grad(loss)
        return [
            table @ MATRIX,
            picked @ point,
            jax.grad(loss)(MATRIX, picked),
            jax.hessian(loss)(point, table[5]),
            jax.vmap(gradient)(POINTS, picked),
            jax.vmap(gradient, (0, None))(POINTS, table),
            jax.vmap(jax.vmap(gradient, (0, None)), (None, 0))(POINTS, picked),
            jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, picked).sum())(point),
            jax.vmap(lambda w: jax.lax.cond(w[0] > 0, lambda: loss(w, table), lambda: 0.0))(POINTS),
        ]

    for found, expected in zip(jax.jit(everything)(ROWS), jax.jit(everything)(DENSE), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_table_of_many_tiles_with_rows_of_very_different_lengths():
    table = scipy.sparse.random_array((3000, 500), density=0.02, format="lil", rng=0)
    table[7], point = np.ones(500), RNG.normal(size=500)
    rows = SparseRows(table)
    gradient = jax.jit(jax.grad(lambda w: jnp.sum((rows @ w) ** 2) / 2))(point)
    np.testing.assert_allclose(gradient, (table @ point) @ table, atol=1e-4, rtol=1e-5)


LINEAR = eqx.nn.Linear(40, "scalar", key=jax.random.key(0))
SCORES = {
    "row @ w": lambda x, w: x @ w,
    "w @ row": lambda x, w: w @ x,
    "jnp.dot": lambda x, w: jnp.dot(x, w) + jnp.vdot(w, x),
    "a sum": lambda x, w: jnp.sum(-2 * x * w) + (w * (x / 3)).sum(),
    "a layer": lambda x, w: eqx.tree_at(lambda layer: layer.weight, LINEAR, w[None])(x),
    "einsum": lambda x, w: jnp.einsum("kj,j->k", jnp.stack([w, w**2]), x).sum(),
}


@pytest.mark.parametrize("spelling", SCORES)
def test_a_mean_builds_no_dense_row_however_the_product_is_written(spelling):
    problem = dj.Problem(lambda w, x: jnp.tanh(SCORES[spelling](x, w)), np.zeros(40))

    def gradient(table):
        return problem.mean_gradient(lambda _: (table, jnp.full(12, 1 / 12)), POINTS[0])

    traced = jax.jit(gradient).trace(ROWS)
    assert "[12,40]" not in str(traced.jaxpr)
    assert "[12,40]" in str(jax.make_jaxpr(gradient)(DENSE))
    found = traced.lower().compile()(ROWS)
    np.testing.assert_allclose(found, jax.jit(gradient)(DENSE), atol=1e-5)


def test_any_other_arithmetic_sees_the_dense_row():
    def loss(w, x):
        parts = (x - w) ** 2, w * (x != 0), jnp.where(x > 0, w, x), abs(x)[:3] * w[:3], x * x * w
        return sum(part.sum() for part in parts) / (1 + jnp.linalg.norm(x)) + x.mean() * w[0]

    problem = dj.Problem(loss, np.zeros(40))
    mean = jax.jit(lambda stream: problem.mean_gradient(stream.law, POINTS[0]))
    np.testing.assert_allclose(mean(dj.IID(ROWS)), mean(dj.IID(DENSE)), atol=1e-5)


def test_a_dense_vector_for_every_row_of_a_large_table_is_refused():
    rows, point = SparseRows(scipy.sparse.eye_array(100_000)), np.zeros(100_000)
    with pytest.raises(ValueError, match="each of 100,000 sparse rows.*row @ w"):
        jax.vmap(lambda row: jnp.dot(row, point))(rows)
    with pytest.raises(ValueError, match="100,000 × 100,000, which is over 2 GiB"):
        np.asarray(rows)


RING = dj.Graph.from_edges([(i, (i + 1) % 12) for i in range(12)] + [(0, 2)])
STREAMS = {
    "Refresh": lambda values: dj.Batched(dj.Refresh(values, 2), 3),
    "Shuffle": dj.streams.Shuffle,
    "Recorded": dj.streams.Recorded,
    "MarkovChain": lambda values: dj.MarkovChain(np.full((12, 12), 1 / 12), values),
    "NonBacktrackingWalk": lambda values: dj.streams.NonBacktrackingWalk(RING, values),
    "Spread": lambda values: dj.streams.Spread(RING, values, "simple", sort_by=1),
    "Parallel": lambda values: dj.streams.Parallel(
        [
            dj.IID((values[0].tocsr()[part], values[1][part]))
            for part in np.split(np.arange(12), [5, 10])
        ]
    ),
    "StateDependentChain": lambda values: dj.streams.StateDependentChain(
        lambda _: jnp.full((12, 12), 1 / 12), values
    ),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.slow
def test_a_stream_emits_the_rows_of_its_dense_twin(name):
    stream = STREAMS[name]((scipy.sparse.coo_matrix(DENSE), np.arange(12)))
    rows, numbers = dj.sample(stream, jax.random.key(0), 20, params=0.0)
    assert isinstance(rows, SparseRows) and len(np.unique(numbers)) > 3
    np.testing.assert_array_equal(rows, DENSE.astype(np.float32)[numbers])


def test_rows_are_a_copy_and_survive_pickling():
    table = csr_array(DENSE)
    rows = SparseRows(table)
    table.data[:] = 7
    back = pickle.loads(pickle.dumps(rows))
    np.testing.assert_array_equal(back[3:6].tocsr().toarray(), DENSE[3:6])
    assert jax.tree.structure(back) == jax.tree.structure(ROWS)
    assert jax.tree.structure(SparseRows(table)) != jax.tree.structure(ROWS)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: dj.IID(csr_array([[0, 1], [np.nan, 0]])), "row 1 of values holds NaN"),
        (lambda: dj.IID(csr_array((0, 3))), "at least one row"),
        (lambda: dj.IID(csr_array([[1j]])), "real numbers"),
        (lambda: dj.IID((ROWS, np.zeros(5))), "one number of rows"),
        (lambda: SparseRows(DENSE), "must be a SciPy sparse matrix"),
        (lambda: SparseRows(csr_array([[1e300]])) @ np.ones(1), "do not fit in 32 bits"),
        (lambda: ROWS @ np.ones(39), r"40 columns.*\(39,\)"),
        (lambda: jax.tree.map(np.mean, ROWS) @ POINTS[0], "leaf by leaf"),
    ],
)
def test_bad_input_is_refused(use, message):
    with pytest.raises((ValueError, TypeError), match=message):
        use()
