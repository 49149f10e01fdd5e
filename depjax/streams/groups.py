"""The streams of many agents, stacked so that one `vmap` runs all those of one shape."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from depjax.base import AnyArray, Axis, Horizon, trees
from depjax.base.axis import find_axes, placeholders, select
from depjax.base.protocols import StreamLike
from depjax.base.tracing import reads
from depjax.streams.padding import padded, padding_class, without_padding

_relaxation_times: dict[int, float | None] = {}
"""By the identity of a group. Each takes an eigenvalue problem an agent, and every sweep asks."""


class Group(eqx.Module):
    """Agents whose streams differ only in their numbers.

    Attributes:
        stream: Their common stream. A leaf in which they differ has a first axis over the agents.
        members: The position of each agent among all.
        is_stacked: For each leaf of `stream`, whether it has that axis.
        lengths: For each such leaf, the number of rows of each agent, or None without padding.
    """

    stream: StreamLike
    members: np.ndarray
    is_stacked: tuple[bool, ...] = eqx.field(static=True)
    lengths: tuple[np.ndarray | None, ...] = ()

    def __len__(self) -> int:
        return len(self.members)

    def map(self, function: Callable[..., PyTree], *rows: PyTree, axis: int = 0) -> PyTree:
        """`function(stream, *row)` for each agent, with the results stacked along `axis`."""

        def of_agent(own: list[PyTree], length: AnyArray | None, *row: PyTree) -> PyTree:
            stream = self._with(own)
            return function(stream if length is None else without_padding(stream, length), *row)

        lengths = next((one for one in self.lengths if one is not None), None)
        mapped = jax.vmap(of_agent, out_axes=axis, axis_size=len(self))
        return mapped(self._own(), lengths, *rows)

    def agent(self, row: int) -> StreamLike:
        """The stream of one agent, as it was given."""
        pairs = zip(self._own(), self.lengths, strict=True)
        own = [x[row] if rows is None else x[row, : rows[row]] for x, rows in pairs]
        return self._with([x.item() if isinstance(x, np.float64) else x for x in own])

    def distinct(self) -> list[StreamLike]:
        """The stream of each agent, or only one stream if the agents are alike."""
        return [self.agent(row) for row in range(len(self) if any(self.is_stacked) else 1)]

    def pooled(self, table_of: Callable[[StreamLike], PyTree]) -> PyTree:
        """The agents' tables of `(samples, weights)` as one, whose weights add up to their number.

        Agents that weigh the same rows differently do not repeat those rows.
        """
        if not any(self.is_stacked):
            samples, weights = table_of(self.stream)
            return samples, len(self) * weights
        own = [leaf[0] for leaf in self._own()]
        if not reads(lambda own: table_of(self._with(own))[0], own):
            weights = self.map(lambda stream: table_of(stream)[1])
            return table_of(self._with(own))[0], weights.sum(axis=0)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), self.map(table_of))

    def _own(self) -> list[PyTree]:
        leaves = zip(jax.tree.leaves(self.stream), self.is_stacked, strict=True)
        return [leaf for leaf, is_stacked in leaves if is_stacked]

    def _with(self, own: Sequence[PyTree]) -> StreamLike:
        (leaves, structure), remaining = jax.tree.flatten(self.stream), iter(own)
        pairs = zip(leaves, self.is_stacked, strict=True)
        return jax.tree.unflatten(
            structure, [next(remaining) if is_own else x for x, is_own in pairs]
        )


def relaxation_time(group: Group, view: Callable[[StreamLike], StreamLike]) -> float | None:
    """The longest of the agents, or None unless each of them states one."""
    if id(group) not in _relaxation_times:
        times = [getattr(view(stream), "relaxation_time", None) for stream in group.distinct()]
        is_known = all(time is not None for time in times)
        _relaxation_times[id(group)] = max(map(float, times)) if is_known else None  # type: ignore[arg-type]
        weakref.finalize(group, _relaxation_times.pop, id(group), None)
    return _relaxation_times[id(group)]


def copies_of(stream: StreamLike, count: int) -> tuple[Group, ...]:
    """The one group of agents that are alike."""
    is_stacked = (False,) * len(jax.tree.leaves(stream))
    return (Group(stream, np.arange(count, dtype=np.int32), is_stacked),)


def grouped(streams: Sequence[StreamLike]) -> tuple[Group, ...]:
    """The agents, sorted into as few groups as their shapes allow."""
    kinds: dict[Hashable, list[int]] = {}
    for position, stream in enumerate(streams):
        leaves, structure = jax.tree.flatten(stream)
        padding = padding_class(stream)
        shapes = (_kind_of(leaf, first_axis=0 if padding is None else 1) for leaf in leaves)
        kinds.setdefault((structure, padding, *shapes), []).append(position)
    return tuple(_group([streams[i] for i in members], members) for members in kinds.values())


def over_looped_axes(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)` for each value of the axes that change a shape, as nested axes."""
    for axis, is_static in placeholders(arguments):
        if isinstance(axis, Axis) and (is_static or _kind_of(axis) is None):
            return _along(axis, lambda *one: over_looped_axes(function, *one), arguments)
    return function(*arguments)


def _along(axis: Axis, function: Callable[..., PyTree], arguments: Sequence[PyTree]) -> Axis:
    found = (function(*select(arguments, {axis.name: i})) for i in range(len(axis)))
    return axis.map(lambda _: next(found))


def _kind_of(leaf: object, first_axis: int = 0) -> Hashable:
    """Equal for leaves that can be stacked. It is None for an axis whose own values cannot be."""
    if isinstance(leaf, Axis):
        kinds = {_kind_of(value, first_axis) for value in leaf.values}
        return kinds.pop() if len(kinds) == 1 and all(map(trees.is_traced, leaf.values)) else None
    if trees.is_traced(leaf):
        shape = getattr(leaf, "shape", ())
        return len(shape), shape[first_axis:], getattr(leaf, "dtype", np.dtype(float))
    return (type(leaf).__name__, leaf) if isinstance(leaf, int | str | Horizon) else id(leaf)


def _group(streams: Sequence[StreamLike], members: Sequence[int]) -> Group:
    columns = list(zip(*map(jax.tree.leaves, streams), strict=True))
    is_stacked = tuple(not all(_are_equal(first, x) for x in rest) for first, *rest in columns)
    pairs = zip(columns, is_stacked, strict=True)
    leaves = [_stacked(*column) if stacked else column[0] for column, stacked in pairs]
    stream = jax.tree.unflatten(jax.tree.structure(streams[0]), leaves)
    lengths = tuple(map(_lengths, itertools.compress(columns, is_stacked)))
    return Group(stream, np.array(members, np.int32), is_stacked, lengths)


def _lengths(leaves: Sequence[PyTree]) -> np.ndarray | None:
    """The number of rows of each leaf, or None if they agree."""
    shapes = [np.shape(leaf.values[0] if isinstance(leaf, Axis) else leaf) for leaf in leaves]
    return np.array([shape[0] for shape in shapes], np.int32) if len(set(shapes)) > 1 else None


def _are_equal(a: object, b: object) -> bool:
    """For two leaves of one kind."""
    if a is b:
        return True
    if isinstance(a, Axis | jax.Array) or isinstance(b, Axis | jax.Array):
        return False
    return not trees.is_traced(a) or np.array_equal(a, b)  # type: ignore[arg-type]


def _stacked(*leaves: PyTree) -> PyTree:
    for axis in find_axes(leaves).values():
        return _along(axis, _stacked, leaves)
    if (lengths := _lengths(leaves)) is not None:
        leaves = tuple(padded(leaf, int(lengths.max())) for leaf in leaves)
    return (jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np).stack(leaves)
