import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax.base.axis import cells, find_axes
from depjax.base.checks import integer, real
from depjax.base.tracing import reads
from depjax.streams.noise import fine_uniform


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("c", [], "empty"),
        ("c", [0.1, 0.1], "repeats"),
        ("c", [1, 1.0], "repeats"),
        ("c", [float("nan")], "NaN"),
        ("c", 0.1, "list of values"),
        ("seed", [1], "another"),
        ("a/b", [1], "without '/'"),
    ],
)
def test_bad_axes_are_refused(name, values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dj.Axis(name, values)


def test_labels_are_the_numbers_that_the_user_typed():
    assert dj.Axis("c", jnp.array([0.1, 0.3])).labels == (0.1, 0.3)
    stream = dj.Refresh([0.0, 1.0], dj.Axis("m", [1, 4]))
    assert [type(label) for label in stream.relaxation_time.labels] == [int, int]


def test_cells_reach_static_fields_and_tie_equal_names():
    stream = dj.Batched(dj.Refresh([0.0, 1.0], dj.Axis("n", [2, 3])), dj.Axis("n", [2, 3]))
    assert [(one.n, one.stream.relaxation_time) for one in cells(stream)] == [(2, 2.0), (3, 3.0)]
    with pytest.raises(ValueError, match="two sets of values"):
        find_axes([dj.Axis("c", [1]), dj.Axis("c", [2])])


def test_every_value_of_an_axis_is_checked():
    with pytest.raises(ValueError, match="relaxation_time must be at least 1; got 0.5"):
        dj.Refresh([0.0, 1.0], dj.Axis("m", [4, 0.5]))


@pytest.mark.parametrize("value", ["1", True, None, [1.0], float("nan"), float("inf")])
@pytest.mark.parametrize("check", [real, integer])
def test_only_numbers_pass_as_numbers(check, value):
    with pytest.raises((ValueError, TypeError), match="size must be"):
        check("size", value)


def test_reads_follows_the_data():
    assert reads(lambda x: 2 * x, 1.0)
    assert not reads(lambda x: (jnp.ones(3), x * 2)[0], 1.0)


def test_fine_uniforms_resolve_what_one_float32_cannot():
    draws = np.asarray(fine_uniform(jax.random.key(0), (2**20,)), np.float64)
    assert draws.min() > 0 and draws.max() < 1
    assert abs(draws.mean() - 0.5) < 4 / np.sqrt(12 * 2**20)
    assert (draws[draws < 1e-4] * 2**23 % 1 != 0).mean() > 0.9


@pytest.mark.slow
def test_import_is_lazy_and_changes_no_setting():
    program = """
import sys
from depjax.cli import main
assert main(["--help"]) == 0 and "jax" not in sys.modules
import jax, matplotlib
before = dict(jax.config.values), dict(matplotlib.rcParams.copy(), backend=None)
import depjax
for name in dir(depjax):
    getattr(depjax, name)
assert {key: jax.config.values[key] for key in before[0]} == before[0]
assert dict(matplotlib.rcParams.copy(), backend=None) == before[1]
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.slow
def test_a_dense_sweep_does_not_import_scipys_sparse_tables():
    program = """
import sys
import depjax as dj
problem = dj.QuarticBox()
stream = dj.Refresh(problem.states, 4)
methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.1))}
dj.sweep(problem, stream, methods, {"gap": dj.MoreauGradient()}, seeds=2, samples=10)
from importlib.resources import files
from depjax.config import load_config
load_config(files("depjax.configs") / "quickstart.toml")
assert "scipy.sparse" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_the_methods_of_a_component_that_holds_arrays_can_be_jitted():
    box, stream = dj.Box(np.zeros(2), np.ones(2)), dj.IID([[7.0]])
    assert jax.jit(box.project)(np.array([-1.0, 2.0])).tolist() == [0, 1]
    assert jax.jit(stream.step)(jax.random.key(0), 0, None)[0].tolist() == [7]
    assert jax.jit(dj.QuarticBox().gradient)(np.zeros(8), np.zeros(8))[-1] == -1
