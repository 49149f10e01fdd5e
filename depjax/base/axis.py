"""Placeholders inside components, and their replacement by values."""

import copy
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from depjax.base.imports import deferred

if TYPE_CHECKING:
    import equinox as eqx
    import jax
else:
    eqx, jax = deferred("equinox"), deferred("jax")


class Axis:
    """A named list of values, which you write in the place of one value in order to sweep it.

    For example, `dj.Ball(dj.Axis("radius", [1.0, 2.0]))` makes a sweep run once for each radius,
    and gives the result a dimension called `radius`. Axes with different names are crossed, so
    that every combination runs. Axes with the same name move together.

    Floats, and float arrays of one shape, run together in one compiled program. The sweep loops
    over any other kind of value, such as an integer that sets a shape, a string or a whole
    component, and compiles again for each value that changes the program.

    Args:
        name: The name of the dimension in the result.
        values: A list of values, or a mapping from labels to values. Numbers and strings in a
            list are their own labels. Other values in a list are labelled 0, 1, 2 and so on.
        tune: Whether tuning may choose among the values. An axis inside a method is tuned by
            default. Give False for one that you want to see, such as a batch size: tables and
            plots then show each value, as they do for an axis of the problem or the stream.

    Examples:
        >>> import depjax as dj
        >>> dj.InverseSqrt(dj.Axis("c", [0.1, 0.3])).c
        Axis('c', [0.1, 0.3])
    """

    def __init__(
        self, name: str, values: Iterable[object] | Mapping[Any, object], tune: bool = True
    ) -> None:
        if not isinstance(name, str) or not name.strip() or "/" in name:
            raise ValueError(f"an axis needs a name, without '/'; got {name!r}")
        if name in ("seed", "samples", "diverged"):
            raise ValueError(f"every result uses the name {name!r}; give the axis another")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"axis {name!r} needs a list of values; got {values!r}")
        if not isinstance(tune, bool | np.bool_):
            raise TypeError(f"tune must be true or false; got {tune!r:.60}")
        self.name, self.tune = name, bool(tune)
        self._maps: tuple[Callable[[Any], object], ...] | None = None
        if isinstance(values, Mapping):
            self.labels = tuple(map(_plain, values))
            self.values = tuple(map(_plain, values.values()))
        else:
            self.values = tuple(map(_plain, values))
            if all(isinstance(value, numbers.Real) for value in self.values):
                self.labels, self._maps = self.values, ()
                if any(isinstance(value, float) for value in self.values):
                    self.values = tuple(map(float, self.values))
            elif all(isinstance(value, str | numbers.Real | None) for value in self.values):
                self.labels = tuple(map(str, self.values))
            else:
                self.labels = tuple(range(len(self.values)))
        if not self.labels:
            raise ValueError(f"axis {name!r} is empty; give it at least one value")
        seen = set()
        for label in self.labels:
            if label != label:
                raise ValueError(f"axis {name!r} holds NaN")
            if label in seen:
                raise ValueError(f"axis {name!r} repeats the value {label!r}")
            seen.add(label)

    def map(self, function: Callable[[Any], object]) -> "Axis":
        """Return the same dimension with `function` applied to each value."""
        mapped = copy.copy(self)
        mapped.values = tuple(map(function, self.values))
        mapped._maps = None if self._maps is None else (*self._maps, function)
        return mapped

    def __deepcopy__(self, memo: object) -> "Axis":
        return self  # an axis never changes

    def __getstate__(self) -> dict[str, object]:
        """The mapped functions may not pickle, and only a search needs them."""
        return self.__dict__ | {"_maps": self._maps and (_left_behind,)}

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        setting = "" if self.tune else ", tune=False"
        return f"Axis({self.name!r}, {list(self.labels)!r}{setting})"


@dataclasses.dataclass(frozen=True)
class Horizon:
    """A placeholder for the sweep's number of samples T, which the sweep fills in as a float.

    Use it for a constant that depends on the length of the run, such as the step size 1/√T.

    Examples:
        >>> import depjax as dj
        >>> method = dj.Gradient(lambda T: dj.sgd(T**-0.5), T=dj.base.Horizon())
    """


def _left_behind(value: object) -> object:
    raise TypeError(
        "an axis that was pickled cannot take new values; build the method in the process that "
        "runs the search"
    )


def _plain(value: Any) -> Any:
    """A Python number for an array scalar; float32's 0.1 stays the 0.1 that the user typed."""
    if np.ma.is_masked(value):
        raise ValueError("an axis has masked entries, whose hidden values would be used; drop them")
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        scalar = np.asarray(value)[()]
        return float(str(scalar)) if scalar.dtype.kind == "f" else scalar.item()
    return value


def lift(function: Callable[[Any], object], value: object) -> Any:
    """Apply `function` to a value, or to every value of an axis.

    The result is declared as `Any` so that a constructor can store it in a field that is annotated
    with the type of one value. The checks in `checks.py` do the same.
    """
    if isinstance(value, Axis):
        return value.map(lambda one: lift(function, one))
    return function(value)


def replace(
    tree: object, function: Callable[[Axis | Horizon, bool], object], static: bool = False
) -> Any:
    """Replace each placeholder by `function(placeholder, is_in_a_static_field)`.

    Unlike `jax.tree.map`, this enters the static fields of modules, where sizes are kept.
    """
    if isinstance(tree, Axis | Horizon):
        return function(tree, static)
    if not isinstance(tree, eqx.Module):
        leaves, structure = jax.tree.flatten(tree, is_leaf=lambda x: isinstance(x, eqx.Module))
        if len(leaves) == 1 and leaves[0] is tree:
            return tree
        replaced = [replace(leaf, function, static) for leaf in leaves]
        unchanged = all(new is old for new, old in zip(replaced, leaves, strict=True))
        return tree if unchanged else jax.tree.unflatten(structure, replaced)
    result = tree
    for field in dataclasses.fields(tree):
        old = getattr(tree, field.name, None)
        new = replace(old, function, static or field.metadata.get("static", False))
        if new is not old:
            result = copy.copy(tree) if result is tree else result
            object.__setattr__(result, field.name, new)
    return result


def placeholders(tree: object) -> list[tuple[Axis | Horizon, bool]]:
    """Every placeholder in `tree`, those inside an axis's values too, with its static flag."""
    found = []

    def visit(placeholder: Axis | Horizon, static: bool) -> Axis | Horizon:
        found.append((placeholder, static))
        if isinstance(placeholder, Axis):
            for value in placeholder.values:
                replace(value, visit, static)
        return placeholder

    replace(tree, visit)
    return found


def find_axes(tree: object) -> dict[str, Axis]:
    """The axes in `tree` by name, in order of appearance."""
    axes: dict[str, Axis] = {}
    for axis, _ in placeholders(tree):
        if isinstance(axis, Axis) and axes.setdefault(axis.name, axis).labels != axis.labels:
            raise ValueError(
                f"axis {axis.name!r} has two sets of values, {list(axes[axis.name].labels)} and "
                f"{list(axis.labels)}; give them the same values or different names"
            )
    return axes


def select(tree: object, indices: Mapping[str, int]) -> Any:
    """Put the value at `indices[name]` in the place of each axis that `indices` names."""

    def pick(placeholder: Axis | Horizon, static: bool) -> object:
        if isinstance(placeholder, Axis) and placeholder.name in indices:
            return select(placeholder.values[indices[placeholder.name]], indices)
        return placeholder

    return replace(tree, pick)


def over_axes(function: Callable[..., object], *arguments: object) -> Any:
    """`function(*arguments)`, or nested axes of its results if the arguments hold axes."""
    if not (axes := find_axes(arguments)):
        return function(*arguments)
    name, axis = next(iter(axes.items()))
    labels = axis.labels if takes_any_number(arguments, name) else {x: x for x in axis.labels}
    return Axis(name, labels, axis.tune).map(
        lambda label: over_axes(function, *at_labels(arguments, {name: label}))
    )


def takes_any_number(tree: object, name: str) -> bool:
    """Whether `at_labels` can give an axis a new label: it was given as a list of numbers."""
    found = [x for x, _ in placeholders(tree) if isinstance(x, Axis) and x.name == name]
    return all(axis._maps is not None for axis in found)


def at_labels(tree: object, labels: Mapping[str, object]) -> Any:
    """Put the value with the label `labels[name]` in the place of each axis that `labels` names.

    A number that an axis does not list goes through the functions that its own values went
    through. Among them are the checks of the component that holds the axis, which may refuse it.
    """

    def pick(placeholder: Axis | Horizon, static: bool) -> object:
        if not isinstance(placeholder, Axis) or placeholder.name not in labels:
            return placeholder
        value = labels[placeholder.name]
        if value in placeholder.labels:
            value = placeholder.values[placeholder.labels.index(value)]
        else:
            assert placeholder._maps is not None
            for function in placeholder._maps:
                value = function(value)
        return at_labels(value, labels)

    return replace(tree, pick)


def cells(tree: object) -> Iterator[Any]:
    """Yield `tree` with its axes replaced by each combination of their values."""
    axes = find_axes(tree)
    for indices in itertools.product(*(range(len(axis)) for axis in axes.values())):
        yield select(tree, dict(zip(axes, indices, strict=True)))
