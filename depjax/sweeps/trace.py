"""A traced function from named arrays to named arrays.

The engine compiles traces and never the Python code behind them, so what runs is exactly what was
fingerprinted.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PyTree

from depjax.base import trees
from depjax.base.tracing import propagate
from depjax.sweeps.fingerprint import Hasher

Dims = frozenset[int]
"""The dimensions of the grid along which an array varies. Dimension 0 is the seed."""


class Name(NamedTuple):
    """An array's place: a group such as "params", a measure's name if any, and a position."""

    group: str
    owner: str = ""
    position: int = 0

    def __str__(self) -> str:
        parts = [self.group, self.owner] if self.owner else [self.group]
        return ".".join([*parts, str(self.position)])


class Named(dict[str, PyTree]):
    """A group with one part for each measure. A part's names do not depend on the other parts."""


def by_name(groups: Mapping[str, PyTree]) -> dict[Name, PyTree]:
    """The leaves of `groups`, in order."""
    return {
        Name(group, owner, position): leaf
        for group, tree in groups.items()
        for owner, part in (sorted(tree.items()) if isinstance(tree, Named) else [("", tree)])
        for position, leaf in enumerate(jax.tree.leaves(part))
    }


def _refill(groups: Mapping[str, PyTree], values: Mapping[Name, PyTree]) -> dict[str, PyTree]:
    def fill(tree: PyTree, group: str, owner: str) -> PyTree:
        leaves, structure = jax.tree.flatten(tree)
        return jax.tree.unflatten(
            structure, [values[Name(group, owner, i)] for i in range(len(leaves))]
        )

    return {
        group: Named({owner: fill(part, group, owner) for owner, part in tree.items()})
        if isinstance(tree, Named)
        else fill(tree, group, "")
        for group, tree in groups.items()
    }


class Trace:
    """A jaxpr from named arrays to named arrays, without its dead code."""

    def __init__(
        self, closed: ClosedJaxpr, inputs: Sequence[Name], outputs: Mapping[Name, bool]
    ) -> None:
        jaxpr, is_read = dce_jaxpr(closed.jaxpr, list(outputs.values()))
        self.closed = ClosedJaxpr(jaxpr, closed.consts)
        self.inputs = [name for name, used in zip(inputs, is_read, strict=True) if used]
        self.outputs = [name for name, kept in outputs.items() if kept]

    def only(self, wanted: Collection[Name]) -> "Trace":
        """The part that computes some of the outputs."""
        return Trace(self.closed, self.inputs, {name: name in wanted for name in self.outputs})

    def positions(self, names: Sequence[Name]) -> list[tuple[int, int]]:
        """Where each of these arrays stands among the inputs, and where among the outputs."""
        return [(self.inputs.index(name), self.outputs.index(name)) for name in names]

    @functools.cached_property
    def passed_on(self) -> dict[Name, Name]:
        """The outputs that are merely one of the inputs."""
        sources = dict(zip(self.closed.jaxpr.invars, self.inputs, strict=True))
        results = zip(self.outputs, self.closed.jaxpr.outvars, strict=True)
        return {n: sources[v] for n, v in results if not isinstance(v, Literal) and v in sources}

    def __call__(self, values: Mapping[Name, jax.Array]) -> dict[Name, jax.Array]:
        results = jaxpr_as_fun(self.closed)(*(values[name] for name in self.inputs))
        return dict(zip(self.outputs, results, strict=True))

    def changed(self, change: Callable[[ClosedJaxpr], ClosedJaxpr]) -> "Trace":
        """The same function, after `change` has rewritten its jaxpr."""
        closed = change(self.closed)
        if closed is self.closed:
            return self
        return Trace(closed, self.inputs, dict.fromkeys(self.outputs, True))

    def spread(self, dims: Mapping[Name, Dims]) -> dict[Name, Dims]:
        """The dimensions of each output, given those of the inputs."""
        found = propagate(self.closed.jaxpr, [dims.get(name, Dims()) for name in self.inputs])
        return dict(zip(self.outputs, found, strict=True))

    def fingerprints(self, hasher: Hasher, known: Mapping[Name, str]) -> dict[Name, str]:
        """The fingerprint of each output. An input that is not `known` counts by its name."""
        inputs = [known.get(name) or repr(tuple(name)) for name in self.inputs]
        return dict(zip(self.outputs, hasher.outputs(self.closed, inputs), strict=True))


def trace(
    function: Callable[..., dict[str, PyTree]], **groups: PyTree
) -> tuple[Trace, dict[str, PyTree]]:
    """Trace `function(**groups)` on shapes. Also returns the shapes of the groups that it gives."""
    inputs, made = by_name(groups), {}

    def flat(*leaves: jax.Array) -> list[jax.Array]:
        made.update(function(**_refill(groups, dict(zip(inputs, leaves, strict=True)))))
        return list(by_name(made).values())

    closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*inputs.values())
    outputs = {
        name: jax.ShapeDtypeStruct(shape.shape, shape.dtype)  # without a weak type
        for name, shape in zip(by_name(made), shapes, strict=True)
    }
    return Trace(closed, list(inputs), dict.fromkeys(outputs, True)), _refill(made, outputs)


def fitted(array: jax.Array, model: jax.ShapeDtypeStruct) -> jax.Array:
    """`array` in the shape and the dtype of `model`."""
    array = jnp.asarray(array)
    if trees.is_key(model) or (array.shape, array.dtype) == (model.shape, model.dtype):
        return array
    return jnp.broadcast_to(jnp.asarray(array, model.dtype), model.shape)


class Slot(NamedTuple):
    """The shape of an array in one cell, and the dimensions of the grid along which it varies.

    In a block, the array has only those dimensions in front. A step counter is therefore one
    number, and a chain runs once for all step constants.
    """

    model: jax.ShapeDtypeStruct
    dims: Dims

    def leading(self, sizes: Sequence[int]) -> list[int]:
        """The dimensions that the array has in front in a block. A length of 1 needs none."""
        return [d for d in sorted(self.dims) if sizes[d] > 1]

    def shape(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The array's shape in a block of these lengths."""
        return (*(sizes[d] for d in self.leading(sizes)), *self.model.shape)

    def in_block(self, sizes: Sequence[int]) -> jax.ShapeDtypeStruct:
        """The array's shape and dtype in a block of these lengths."""
        return jax.ShapeDtypeStruct(self.shape(sizes), self.model.dtype)

    def with_rows(self, count: int) -> "Slot":
        """The slot of so many of these arrays, stacked in each cell."""
        return Slot(jax.ShapeDtypeStruct((count, *self.model.shape), self.model.dtype), self.dims)

    def grid_shape(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The same with every dimension of the grid, at length 1 where the array does not vary."""
        return (*(n if d in self.dims else 1 for d, n in enumerate(sizes)), *self.model.shape)
