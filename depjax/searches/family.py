"""A method at constants that its axes do not list, and at other constants in each setting."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from depjax.base import Axis, Method, trees
from depjax.base.axis import (
    at_labels,
    find_axes,
    lift,
    placeholders,
    replace,
    takes_any_number,
)
from depjax.base.measures import MeasureLike
from depjax.base.protocols import StreamLike
from depjax.methods.forwarding import Forwarding
from depjax.methods.plain import MethodLike, as_method
from depjax.problems import Problem
from depjax.searches.scales import STEPS, Scale, scale_of
from depjax.searches.trials import Point, Space
from depjax.sweeps import dry_run
from depjax.sweeps.experiment import make_experiment
from depjax.theory import Parameters

Setting = tuple[Hashable, ...]
"""A label for each axis along which a method is tuned separately."""
Bounds = Mapping[str, tuple[float, float]]

_REFUSALS = ValueError, AssertionError, ArithmeticError


class Family:
    """One method of a search, as a function of its setting and its tuned constants.

    Args:
        method: The method, with the first grid as its axes.
        names: The axes to tune.
        shared: The problem, the stream and the criterion.
        samples: The horizon.
        bounds: The range that the user allows, for some of the axes.
    """

    def __init__(
        self,
        method: MethodLike,
        names: Sequence[str],
        shared: tuple[Problem | Axis, StreamLike | Axis, MeasureLike],
        samples: int,
        bounds: Bounds,
    ) -> None:
        self._method, self._shared = lift(as_method, method), shared
        self._horizon = float(samples)
        axes = find_axes((*shared, self._method))
        self.axes = [axes.pop(name) for name in names]
        self.setting_axes = list(axes.values())
        self.settings: list[Setting] = list(itertools.product(*(x.labels for x in axes.values())))
        self._first: Point = tuple(axis.labels[0] for axis in self.axes)
        self._constant_leaves = jax.tree.leaves(self._method)

        scales = {i: self._scale(i, bounds.get(name)) for i, name in enumerate(names)}
        moving = {axis: scale for axis, scale in scales.items() if scale}
        looped = [axis for axis, scale in scales.items() if self._changes_program(axis, scale)]
        self._is_one_program = not looped
        main = min(moving, default=None, key=lambda i: self._rank(i, moving[i], i in looped))
        grids = [axis.labels for axis in self.axes]
        # If even the main axis changes the program, each trial runs by itself anyway.
        self.space = Space(grids, moving, main, [] if main is None or main in looped else looped)
        self._looped_values = {i: set(grids[i]) for i in looped if i in moving}

    def at(self, setting: Setting, point: Point) -> Method:
        """The method with one value for each of its axes."""
        names = [axis.name for axis in (*self.setting_axes, *self.axes)]
        method = at_labels(self._method, dict(zip(names, (*setting, *point), strict=True)))
        return replace(as_method(method), lambda *_: self._horizon)  # only horizons are left

    def accepts(self, setting: Setting, point: Point) -> bool:
        """Whether every component takes these constants."""
        labels = {axis.name: x for axis, x in zip(self.setting_axes, setting, strict=True)}
        problem, stream, _ = at_labels(self._shared, labels)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(*_REFUSALS):
            method, samples = self.at(setting, point), int(self._horizon)
            for leaf in jax.tree.leaves(method):
                trees.in_range(np.asarray(leaf) if isinstance(leaf, float) else leaf)
            arguments = problem, stream, {"it": method}, {"any measure": Parameters()}
            if all(point[axis] in seen for axis, seen in self._looped_values.items()):
                make_experiment(*arguments, 1, samples, None, 0).check_values()
            else:  # a new size may be refused as late as in `init` or `step`
                dry_run(*arguments, seeds=1, samples=samples)
                for axis, seen in self._looped_values.items():
                    seen.add(point[axis])
            return True
        return False

    def over(self, points: Mapping[Setting, Sequence[Point]], name: str) -> Method | Axis:
        """The method with an axis `name` of trials, whose points differ from setting to setting."""
        # Saved work is matched by these labels, so they state the points.
        rounds = enumerate(zip(*points.values(), strict=True), 1)
        labels = [f"{i}: {'; '.join(map(str, dict.fromkeys(row)))}" for i, row in rounds]
        methods = [
            self.at(setting, point) for setting in self.settings for point in points[setting]
        ]
        axes = [*self.setting_axes, Axis(name, labels)]
        return self._crossed(axes, methods, self._is_one_program)

    def chosen(self, points: Mapping[Setting, Point], name: str, timed: bool) -> Axis:
        """The method at one point in each setting, as the only value of an axis `name`."""
        methods = [self.at(setting, points[setting]) for setting in self.settings]
        method = self._crossed(self.setting_axes, methods, self._is_one_program and not timed)
        return Axis(name, {"; ".join(map(str, points.values())): method})

    def _crossed(
        self, axes: Sequence[Axis], methods: Sequence[Method], may_look_up: bool
    ) -> Method | Axis:
        """One method with these axes, from a method for each combination of their labels.

        The sweep runs the values of an axis side by side where the methods differ in numbers only,
        and otherwise it loops.
        """
        if not axes:
            return methods[0]
        if (may_look_up or len(axes) == 1) and _are_alike(methods):
            leaves, structure = jax.tree.flatten(methods[0])
            columns = self._varying_leaves(methods)
            if len(axes) > 1:
                shape = list(map(len, axes))
                tables = {i: x.reshape(*shape, *x.shape[1:]) for i, x in columns.items()}
                indices = [_like(axis, np.arange(len(axis), dtype=float)) for axis in axes]
                return _LookedUp(methods[0], tables, indices)
            if columns:
                leaves = [
                    _like(axes[0], columns[i]) if i in columns else x for i, x in enumerate(leaves)
                ]
                return jax.tree.unflatten(structure, leaves)
        size = len(methods) // len(axes[0])
        parts = [methods[i : i + size] for i in range(0, len(methods), size)]
        return _like(axes[0], [self._crossed(axes[1:], part, may_look_up) for part in parts])

    def _varying_leaves(self, methods: Sequence[Method]) -> dict[int, np.ndarray]:
        """The numbers that come from an axis, even if they happen to be equal in this round."""
        constants = [*self._constant_leaves, self._horizon]
        columns = enumerate(zip(*map(jax.tree.leaves, methods), strict=True))
        return {
            place: np.array(column)
            for place, column in columns
            if trees.is_traced(column[0])
            and not any(all(leaf is one for leaf in column) for one in constants)
        }

    def _with(self, axis: int, label: Hashable) -> Method:
        return self.at(self.settings[0], (*self._first[:axis], label, *self._first[axis + 1 :]))

    def _scale(self, axis: int, bounds: tuple[float, float] | None) -> Scale | None:
        """The scale of an axis, or None if the axis keeps to its grid."""
        name, labels = self.axes[axis].name, self.axes[axis].labels
        values = [x for x in labels if type(x) in (int, float) and math.isfinite(x)]
        if len(values) < len(labels) or not takes_any_number(self._method, name):
            if bounds:
                raise ValueError(
                    f"{name!r} keeps to the values that it lists, so it takes no bounds"
                )
            return None
        if bounds and not bounds[0] <= min(values) <= max(values) <= bounds[1]:
            raise ValueError(
                f"the first grid of {name!r} runs from {min(values):g} to {max(values):g}, which "
                f"is outside its bounds, {bounds[0]:g} to {bounds[1]:g}"
            )
        is_integer = self._is_integer(axis)
        grid = values if is_integer else list(map(float, values))
        return scale_of(grid, self._names(axis), is_integer, bounds, int(self._horizon))

    def _is_integer(self, axis: int) -> bool:
        """Whether an axis counts something. The steps [1, 10] do not, though they are whole."""
        labels = sorted(self.axes[axis].labels)
        if any(label != int(label) for label in labels):
            return False
        is_typed_whole = all(isinstance(label, int) for label in labels)
        if is_typed_whole and not all(map(trees.is_traced, self.axes[axis].values)):
            return not STEPS & self._names(axis)
        for half in (labels[0] + 0.5, labels[-1] - 0.5):
            with contextlib.suppress(TypeError, *_REFUSALS):
                self._with(axis, half)
                return False
        return True

    def _names(self, axis: int) -> set[str]:
        """The name of an axis, and those of the arguments that it stands for."""
        name = self.axes[axis].name
        holders = [self._method]
        holders += [x.values for x, _ in placeholders(self._method) if isinstance(x, Axis)]
        return {name} | {
            jax.tree_util.keystr(path[-1:], simple=True)
            for path, leaf in jax.tree.leaves_with_path(holders)
            if isinstance(leaf, Axis) and leaf.name == name
        }

    def _changes_program(self, axis: int, scale: Scale | None) -> bool:
        methods = [self._with(axis, label) for label in self.axes[axis].labels]
        if scale and len(methods) == 1:
            middle = scale.position(scale.grid[0])
            for position in (middle - 0.4, middle + 0.4):
                with contextlib.suppress(*_REFUSALS):
                    methods.append(self._with(axis, scale.value(position)))
        return not _are_alike(methods)

    def _rank(self, axis: int, scale: Scale, is_looped: bool) -> tuple[bool, ...]:
        """The main axis has the least rank. It is the step constant, if there is one."""
        is_step = bool(STEPS & self._names(axis))
        return not is_step, is_looped, scale.is_integer, scale.kind != "positive"


class _LookedUp(Forwarding):
    """A method some of whose numbers come from tables, which have a dimension for each axis."""

    method: Method
    tables: dict[int, np.ndarray]
    """The tables, by the place of their number among the leaves of `method`."""
    indices: Any
    """An axis of positions for each dimension of the tables."""

    @property
    def inner(self) -> Method:
        leaves, structure = jax.tree.flatten(self.method)
        for place, table in self.tables.items():
            if isinstance(table, np.ndarray):  # the sweep checks each cell before it traces
                entry = table[tuple(map(int, self.indices))]
                leaves[place] = entry if entry.ndim else entry.item()
            else:
                leaves[place] = table[tuple(jnp.asarray(x, jnp.int32) for x in self.indices)]
        return jax.tree.unflatten(structure, leaves)


def _like(axis: Axis, values: Sequence[object] | np.ndarray) -> Axis:
    """The dimension of `axis`, with other values."""
    return Axis(axis.name, dict(zip(axis.labels, values, strict=True)), axis.tune)


def _are_alike(methods: Sequence[Method]) -> bool:
    """Whether methods differ only in numbers that are arguments of their program."""

    def shapes(method: Method) -> object:
        return jax.tree.map(lambda x: f"{np.shape(x)}" if trees.is_traced(x) else x, method)

    return bool(eqx.tree_equal(*map(shapes, methods)))
