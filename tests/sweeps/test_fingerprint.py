"""A setting may be read in any way. Its change is seen, and a change of spelling is not."""

import argparse
import functools
import json
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax.loop.keys import Use, seed_keys

SGD = dj.Gradient(dj.sgd, learning_rate=1.0)
POINT = {"w": dj.theory.Parameters()}
SETTING = 1
arguments, table, array = argparse.Namespace(), {}, np.zeros(5000, np.float32)
module, wide = types.ModuleType("settings"), np.zeros(2)


class Settings:
    value = 1


@jax.jit
def jitted(w):
    return SETTING * w


def body(carry, _):
    return SETTING * carry, None


@jax.custom_vjp
def with_own_gradient(w):
    return w


with_own_gradient.defvjp(lambda w: (w, None), lambda _, g: (jitted(g),))
inlined = jax.jit(lambda w: SETTING * w, inline=True)
filtered = eqx.filter_jit(lambda w: SETTING * w)
LOSSES = {
    "namespace": lambda w, x: arguments.value * w,
    "integer in a dict": lambda w, x: table["integer"] * w,
    "tuple in a dict": lambda w, x: table["tuple"][0] * w,
    "function in a dict": lambda w, x: table["function"](w),
    "class attribute": lambda w, x: Settings.value * w,
    "module attribute": lambda w, x: module.value * w,
    "file": lambda w, x: int(table["file"].read_text()) * w,
    "array changed in place": lambda w, x: jnp.asarray(array)[x.astype(int) + 4000] * w,
    "float64 array changed in place": lambda w, x: jnp.sum(w * wide),
    "jit": lambda w, x: jitted(w),
    "inlined jit": lambda w, x: inlined(w),
    "filter_jit": lambda w, x: filtered(w),
    "scan": lambda w, x: jax.lax.scan(body, w, length=1)[0],
    "custom gradient": lambda w, x: with_own_gradient(w),
    "host callback": lambda w, x: (
        w * jax.pure_callback(lambda: np.float32(SETTING), jnp.float32(0))
    ),
}


def first_step(loss, **options):
    result = dj.sweep(
        dj.Problem(loss, 0.0), dj.IID([0.0]), {"a": SGD}, POINT, seeds=1, samples=1, **options
    )
    return result["a"]["w"].item()


@pytest.fixture
def set_to(monkeypatch, tmp_path):
    def change(value):
        monkeypatch.setitem(globals(), "SETTING", value)
        arguments.value = Settings.value = module.value = array[4000] = wide[0] = value
        table.update(integer=value, tuple=(value,), function=lambda w: value * w)
        table["file"] = tmp_path / "setting.txt"
        table["file"].write_text(str(value))

    return change


@pytest.mark.parametrize("form", LOSSES)
def test_a_changed_setting_gives_the_new_numbers(form, set_to):
    for value in (2, 3):
        set_to(value)
        assert first_step(LOSSES[form]) == -value


@pytest.mark.parametrize("form", ["file", "scan"])
def test_a_changed_setting_is_refused_by_its_part(form, set_to, tmp_path):
    set_to(2)
    first_step(LOSSES[form], out=tmp_path / "out.nc")
    set_to(3)
    with pytest.raises(FileExistsError, match="problem differs, in its code, in a value"):
        first_step(LOSSES[form], out=tmp_path / "out.nc")
    assert first_step(LOSSES[form], out=tmp_path / "out.nc", update=True) == -3


@pytest.mark.slow
def test_a_host_callback_is_never_assumed_to_be_the_same(set_to, tmp_path):
    run = functools.partial(first_step, LOSSES["host callback"], out=tmp_path / "out.nc")
    set_to(2)
    run()
    set_to(3)
    with pytest.raises(FileExistsError, match="calls pure_callback, which no trace can look into"):
        run()
    assert run(update=True) == -3


def fingerprints(method=SGD, loss=lambda w, x: (w - x) ** 2, measure=POINT["w"]):
    parts = dj.Problem(loss, 0.0), dj.IID([0.0, 1.0]), {"a": method}, {"m": measure}
    return json.loads(dj.sweeps.dry_run(*parts, seeds=1, samples=10).attrs["fingerprints"])


def test_names_order_dead_code_and_jit_make_no_difference():
    def first(rate, decay):
        def update(gradient, state, params):
            return -rate * gradient - decay * params, state

        return optax.GradientTransformation(lambda params: (), update)

    def second(alpha, zeta):
        def renamed(g, s, p):
            shrink = zeta * p
            jnp.sin(g)
            return jax.jit(lambda g: -alpha * g)(g) - shrink, s

        return optax.GradientTransformation(lambda p: (), renamed)

    one = fingerprints(dj.Gradient(first, rate=0.1, decay=0.2))
    assert one == fingerprints(dj.Gradient(second, alpha=0.1, zeta=0.2))
    assert one != fingerprints(dj.Gradient(second, alpha=0.2, zeta=0.1))


def test_all_that_is_jaxs_own_is_seen():
    def loss(w, x):
        matrix = jnp.eye(3) + w * jax.random.gamma(jax.random.key(0), 2.0, (3, 3))
        solved = jnp.linalg.solve(matrix, jnp.sort(matrix[0]).at[1].add(x).cumsum())
        largest = jax.lax.reduce(jax.lax.stop_gradient(solved), 0.0, lambda a, b: a * b + a, (0,))
        jax.debug.print("{}", largest)
        pooled = jnp.convolve(jax.nn.softmax(solved), jnp.fft.fft(solved).real)
        return largest + jnp.linalg.eigvalsh(matrix)[0] + jax.checkpoint(jnp.median)(pooled)

    first = fingerprints(loss=loss)
    assert first == fingerprints(loss=loss) and first["methods"]["a"][0]["unseen"] == []


def test_a_dictionary_on_a_motif_chain_is_seen():
    chain = dj.PivotChain(dj.Graph.from_edges([[0, 1], [1, 2], [2, 0], [2, 3]]), 3)
    parts = dj.problems.DictionaryLearning(9, 2), chain, {"a": SGD}, {"f": dj.Objective()}
    found = json.loads(dj.sweeps.dry_run(*parts, seeds=1, samples=10).attrs["fingerprints"])
    assert found["methods"]["a"][0]["unseen"] == []


def test_two_optimizers_of_one_name_are_two_methods_on_one_problem():
    ours, theirs = (fingerprints(dj.Gradient(f, learning_rate=0.1)) for f in (dj.sgd, optax.sgd))
    assert ours.pop("methods") != theirs.pop("methods")
    assert ours == theirs and None not in (ours["problem"], ours["stream"], ours["measures"]["m"])


def test_what_a_rule_computes_on_the_host_counts():
    rules = [dj.theory.PostProcessed(dj.Objective(), factor=f, step=0.1) for f in (10, 10.001)]
    assert len({fingerprints(measure=rule)["measures"]["m"] for rule in rules}) == 2


def test_the_keys_are_jaxs_own_and_ignore_its_default_generator():
    root = jax.random.fold_in(jax.random.key(np.uint32(2**32 - 1)), 5)
    assert seed_keys(2**32 - 1, np.array([4, 5]))[1, Use.METHOD] == jax.random.fold_in(root, 3)
    parts = dj.Problem(lambda w, x: w * x, jax.random.normal), dj.IID([0.0, 1.0]), {"a": SGD}, POINT
    with jax.default_prng_impl("rbg"):
        other = dj.sweep(*parts, seeds=2, samples=9)
    assert other.equals(dj.sweep(*parts, seeds=2, samples=9))
