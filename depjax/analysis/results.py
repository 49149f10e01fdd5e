"""Reading the parts of a sweep's result, and refusing what is not one."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from depjax.analysis.rounding import USUAL_DIGITS, axis_texts, with_digits
from depjax.base.checks import suggest

# The coordinate that `costs.priced` adds.
COST = "mean cost of the runs"


def by_method(result: xr.DataTree) -> dict[str, xr.Dataset]:
    """A dict from each method's label to that method's data.

    A label such as "c/t" cannot name a node of a tree. Here the label is exactly as you wrote it.

    Args:
        result: What `sweep`, `load_result` or `tune` returned.

    Examples:
        >>> import xarray as xr
        >>> node = xr.Dataset({"gap": (("seed", "samples"), [[1.0]])}, attrs={"label": "c/t"})
        >>> list(by_method(xr.DataTree.from_dict({"c_t": node})))
        ['c/t']
    """
    if not isinstance(result, xr.DataTree):
        raise TypeError(f"result must be a sweep's DataTree; got {type(result).__name__}")
    methods = {label: _read(node) for label, node in _nodes(result).items()}
    for label, data in methods.items():
        if not measure_names(data):
            raise ValueError(
                f"not a sweep's result: {label!r} has no measure over seed and samples"
            )
        if empty := [dim for dim, size in data.sizes.items() if not size]:
            raise ValueError(f"{label!r} has no entries left along {empty[0]!r}")
    return with_digits(methods)


def _nodes(result: xr.DataTree) -> dict[str, xr.DataTree]:
    """The methods' nodes by label. One that was copied with its label goes by its name too."""
    nodes: dict[str, xr.DataTree] = {}
    for node in result.children.values() or [result]:
        label = str(node.attrs.get("label", node.name))
        while label in nodes:
            label += f" ({node.name})"
        nodes[label] = node
    return nodes


def _read(node: xr.DataTree) -> xr.Dataset:
    """A node's data, with what a cut in xarray leaves scalar, unsorted or stale put right."""
    data = node.to_dataset()
    swept = recorded(node, "identity", "stream", "relaxation_time", "axis")
    if swept in data.coords and data[swept].dtype.kind in "iuf" and data[swept].size:
        data = data.assign_attrs(relaxation_time=float(data[swept].max()))
    held = [name for name in ("seed", "samples") if name in data.coords and not data[name].ndim]
    data = with_dims(data, held)
    unsorted = "samples" in data.indexes and not data.indexes["samples"].is_monotonic_increasing
    return data.sortby("samples") if unsorted else data


def recorded(result: xr.DataTree, attribute: str, *path: str) -> Any:
    """An entry of one of the root's JSON attributes, or None."""
    entry = json.loads(result.root.attrs.get(attribute, "null"))
    for key in path:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def with_dims(data: xr.Dataset, names: Sequence[Hashable]) -> xr.Dataset:
    """`data` with these scalar coordinates as dimensions of size 1, in a sweep's order."""
    if not names:
        return data
    wide = data.expand_dims(list(names))
    for key, values in wide.data_vars.items():
        if key in ("diverged", "on_edge"):
            spare = ["samples"] if key == "diverged" else ["samples", "seed"]
            wide[key] = values.isel(dict.fromkeys(spare, 0), drop=True, missing_dims="ignore")
        entries = [dim for dim in values.dims if dim not in wide.coords and f"{key}_" in str(dim)]
        wide[key] = wide[key].transpose("seed", ..., "samples", *entries, missing_dims="ignore")
    totals = [name for name in data.coords if str(name).removesuffix("_samples") in data.data_vars]
    for name in totals if "samples" in names else ():
        wide.coords[name] = wide[name].variable.set_dims([*wide[name].dims, "samples"])
    return wide


def measure_names(data: xr.Dataset) -> list[str]:
    """The measures of one method, in the user's order."""
    names = [str(name) for name, x in data.data_vars.items() if {"seed", "samples"} <= set(x.dims)]
    return [name for name in names if name not in cost_names(data)]


def cost_names(data: xr.Dataset) -> list[str]:
    """What a timed sweep has counted for one method."""
    return [str(name) for name, x in data.data_vars.items() if x.attrs.get("cost")]


def own_axes(data: xr.Dataset) -> list[str]:
    """The axes that belong to the method, and so may be tuned."""
    return [name for name in json.loads(data.attrs.get("method_axes", "[]")) if name in data.dims]


def tuned_axes(data: xr.Dataset) -> list[str]:
    """The axes of which tuning has chosen a value. Each is now a coordinate over the settings."""
    return json.loads(data.attrs.get("tuned_axes", "[]"))


def entry_dims(values: xr.DataArray) -> list[Hashable]:
    """The dimensions of an array-valued measure's own entries, which follow `samples`."""
    dims = list(values.dims)
    return dims[dims.index("samples") + 1 :] if "samples" in dims else []


def pick_measure(data: xr.Dataset, name: str | None) -> str:
    """`name` after checking it; by default the first scalar measure that is not optimistic."""
    names = measure_names(data)
    if name is None:
        return min(names, key=lambda n: (bool(entry_dims(data[n])), is_optimistic(data[n])))
    if name in cost_names(data):
        raise ValueError(f"{name!r} is a cost and not a measure; give it as x, or as --x")
    if name not in names:
        raise ValueError(f"the result has no measure {name!r}{suggest(str(name), names)}")
    return name


def pick_method(methods: Mapping[str, xr.Dataset], label: str) -> str:
    """`label` after checking it."""
    if label not in methods:
        raise ValueError(f"the result has no method {label!r}{suggest(label, methods)}")
    return label


def pick_axis(
    methods: Mapping[str, xr.Dataset], measure: str, name: str | None, use: str = "compare along"
) -> str | None:
    """A shared axis, after checking it. For a comparison, None stands for the methods."""
    first = next(iter(methods.values()))
    shared = [str(dim) for dim in shared_dims(first, measure)]
    known = [*shared, "method"] if use == "compare along" else shared
    if name is None or (name in known and name not in shared):
        return None
    if owners := [label for label, data in methods.items() if name in own_axes(data)]:
        raise ValueError(
            f"{name!r} is a constant of {owners[0]!r}, and not an axis that all methods share; "
            "turn tuning off to see each of its values"
        )
    if name not in shared:
        hint = suggest(str(name), known) if known else ""
        raise ValueError(f"the result has no shared axis {name!r} to {use}{hint}")
    if first.sizes[name] < 2:
        raise ValueError(f"{name!r} has only one value here, so there is nothing to {use}")
    return name


def is_optimistic(values: xr.DataArray) -> bool:
    """Whether the measure picks its best checkpoint in hindsight."""
    return bool(values.attrs.get("optimistic", 0))


def direction(values: xr.DataArray) -> str | None:
    """The direction that a measure declares: "maximize", "minimize", or None if it has none."""
    return values.attrs.get("direction")


def is_maximized(values: xr.DataArray) -> bool:
    """Whether the measure declares that more is better."""
    return direction(values) == "maximize"


def floor(data: xr.Dataset | xr.DataTree | xr.DataArray, measure: Hashable) -> xr.DataArray | None:
    """The error that the reference sample puts into a measure, or None if there is no such error.

    `data` is a method's node, or one of its variables. The floor varies along the node's axes.
    """
    name = f"{measure}_floor"
    if name not in data.coords or name in data.dims:
        return None
    return data.coords[name].reset_coords(drop=True)


def describe(values: xr.DataArray) -> str:
    """A measure's text for an axis or a caption, which says so if the measure is optimistic."""
    text = str(values.attrs.get("description") or values.name or "")
    return f"{text} (optimistic)" if is_optimistic(values) and "optimistic" not in text else text


def as_values(values: xr.DataArray, *dims: Hashable) -> xr.DataArray:
    """`values` in float64, after checking that it has `dims`.

    NaN stays, and means "no reading". In a measure that is maximized, every diverged run is −inf.
    """
    if not isinstance(values, xr.DataArray):
        raise TypeError(
            f"values must be a DataArray such as result[method][measure]; "
            f"got {type(values).__name__}"
        )
    for dim in dims:
        if not values.sizes.get(dim):
            raise ValueError(
                f"values needs entries along {dim!r}; its sizes are {dict(values.sizes)}"
            )
    data = np.asarray(values, np.float64)
    if is_maximized(values):
        data = np.where(data == np.inf, -np.inf, data)
    return values.copy(deep=False, data=data)


def positions(values: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """The coordinate along `dim`. A checkpoint is placed at its cost, or its total samples."""
    if dim == "samples" and COST in values.coords:
        return values[COST].rename(values[COST].attrs["in"])
    total = f"{values.name}_samples"
    return values[total if dim == "samples" and total in values.coords else dim]


def index_of(coordinate: xr.DataArray, wanted: object) -> int:
    """The position of `wanted`, which may be a number's text, rounded as it is printed or less."""
    labels = coordinate.values.tolist()
    texts = [str(label) for label in labels]
    if str(wanted) in texts:
        return texts.index(str(wanted))
    printed = axis_texts(coordinate)
    if coordinate.dtype.kind in "iuf" and math.isfinite(number := _as_number(wanted)):
        if number in (numbers := list(map(float, printed))):
            return numbers.index(number)
        distance = np.abs(coordinate.values - number)
        roundings = range(USUAL_DIGITS, 7) if coordinate.dtype.kind == "f" else ()
        near = [x for x in labels if any(float(f"{x:.{n}g}") == number for n in roundings)]
        if distance.min() <= 1e-5 * abs(number):
            return int(distance.argmin())
        if len(near) == 1:
            return labels.index(near[0])
    listed = ", ".join((printed if coordinate.dtype.kind == "f" else [*map(repr, labels)])[-12:])
    if len(labels) > 12:
        listed = f"…, {listed}"
    raise ValueError(f"{coordinate.name!r} has no value {wanted!r}; it has {listed}")


def _as_number(wanted: Any) -> float:
    try:
        return float(wanted.replace("−", "-") if isinstance(wanted, str) else wanted)
    except (TypeError, ValueError):
        return math.nan


def with_methods(result: xr.DataTree, methods: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """A result with the attributes and node names of `result`, and the data of `methods`."""
    names = {label: str(node.name) for label, node in _nodes(result).items()}
    children = {names[label]: xr.DataTree(data) for label, data in methods.items()}
    return xr.DataTree(xr.Dataset(attrs=result.attrs), children=children)


def narrow(result: xr.DataTree, select: Mapping[str, object]) -> xr.DataTree:
    """`result` with one value of each axis in `select`.

    A value of `samples` ends the runs, and one of `method` is the label to keep.
    """
    methods = by_method(result)
    known = sorted({str(x) for data in methods.values() for x in (*data.dims, *held_axes(data))})
    for name in select:
        if name not in [*known, "method"]:
            raise ValueError(f"the result has no axis {name!r}{suggest(name, [*known, 'method'])}")
    if "method" in select and "method" not in known:
        label = pick_method(methods, str(select["method"]))
        methods = {label: methods[label]}
    for label, data in methods.items():
        data = with_dims(data, held_axes(data))
        for name in (name for name in select if name in data.dims):
            grid, index = data[name], index_of(data[name], select[name])
            data = data.assign_coords({name: grid})
            data = data.isel({name: slice(0 if name == "samples" else index, index + 1)})
            if name == "relaxation_time" and data.attrs.get(name) == max(grid.values):
                data = data.assign_attrs({name: grid.values[index]})
        methods[label] = data
    return with_methods(result, methods)


def held_axes(data: xr.Dataset) -> list[Hashable]:
    """The axes of which a user has kept one value, and which xarray has turned into scalars."""
    tuned = tuned_axes(data)
    scalars = [name for name, x in data.coords.items() if not x.ndim and name not in tuned]
    return [name for name in scalars if not str(name).endswith("_floor")]


def shared_dims(data: xr.Dataset, measure: str) -> list[Hashable]:
    """The dimensions of a measure along which all methods are compared."""
    return [dim for dim in data[measure].dims if dim not in ("seed", "samples", *own_axes(data))]


def setting_text(setting: Mapping[Any, object]) -> str:
    """Values of axes, as "c = 0.3, m = 4"."""
    return ", ".join(f"{name} = {value_text(value)}" for name, value in setting.items())


def value_text(value: object) -> str:
    """One value of an axis. As a cell of its coordinate, it is rounded as far as that allows."""
    if isinstance(value, xr.DataArray):
        return axis_texts(value)[0]
    return f"{value + 0.0:.6g}" if isinstance(value, float) else str(value)


def value_label(value: xr.DataArray) -> str:
    """A coordinate's cell as a heading: a name speaks for itself, and a number needs its axis."""
    named = isinstance(value.item(), str) and math.isnan(_as_number(value.item()))
    return value_text(value) if named else setting_text({value.name: value})
