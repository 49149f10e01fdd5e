"""Putting several results side by side, after checking that their runs pair."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

from depjax.analysis.directions import declare
from depjax.analysis.pairing import Pair, has_method_axis
from depjax.analysis.results import (
    by_method,
    direction,
    is_optimistic,
    measure_names,
    narrow,
    own_axes,
    pick_measure,
    value_text,
)
from depjax.base.checks import warn

Results = xr.DataTree | Sequence[xr.DataTree] | Mapping[str, xr.DataTree]
Methods = dict[str, xr.Dataset]


def combine(
    results: Results,
    measure: str | None,
    criterion: str | None = None,
    x: str = "samples",
    trust: bool = False,
) -> xr.DataTree:
    """One result with the methods of all, and the measures that they define alike.

    Results are refused if their seeds, problem, stream, `measure` or `criterion` differ. Without
    `trust`, they are also refused if that cannot be checked. A label that several results use gets
    the name of each result in brackets. A single result is returned as it is.
    """
    named = named_results(results)
    if len(named) == 1:
        return next(iter(named.values()))
    parts = {name: by_method(result) for name, result in named.items()}
    common = _common_measures(parts, [measure, criterion])
    first = next(iter(next(iter(parts.values())).values()))
    needed = {pick_measure(first[common], measure), criterion}
    seeds = {name: _shared_values(methods, "seed") for name, methods in parts.items()}
    clashes = set()
    for a, b in itertools.combinations(named, 2):
        pair = Pair(named[a], named[b], trust)
        if cause := _other_seeds(seeds[a], seeds[b]) or pair.why_unpaired():
            raise ValueError(f"the runs of {a} and {b} do not pair: {cause}")
        if x == "seconds" and (cause := pair.why_other_clock()):
            raise ValueError(f"{a} and {b} cannot be compared: {cause}")
        for name in common:
            if cause := pair.why_other_measure(name, is_optimistic(first[name])):
                if name in needed:
                    raise ValueError(f"{a} and {b} cannot be compared: {cause}")
                warn(f"{name!r} is left out, because in {a} and {b} {cause}")
                clashes.add(name)
    _check_axes(named)
    kept = [name for name in common if name not in clashes]
    return _tree(_relabelled(parts), kept)


def align(result: xr.DataTree, x: str = "samples") -> xr.DataTree:
    """`result` with what all its methods share: seeds, measures, axis values and checkpoints.

    Against another cost `x` than samples, each method keeps its own checkpoints.
    """
    methods = _with_all_settings(by_method(narrow(result, {})))
    model = next(iter(methods.values()))
    checkpoints = ["samples"] if x == "samples" else []
    for dim in ["seed", *_shared_axes(model), *checkpoints]:
        values = _shared_values(methods, dim)
        if not values:
            what = "checkpoint" if dim == "samples" else f"value of {dim!r}"
            raise ValueError(f"the methods have no {what} in common, so their runs do not pair")
        lost = {one for data in methods.values() for one in data[dim].values.tolist()} - set(values)
        if lost and dim != "samples":
            listed = ", ".join(sorted(map(value_text, lost))[:6]) + (", …" if len(lost) > 6 else "")
            warn(f"not every method has {dim} = {listed}, which is left out")
        elif lost and max(lost) > values[-1]:
            warn(
                f"some runs go on to {max(lost):,} samples, but all are compared after "
                f"{values[-1]:,}, the last checkpoint that they share"
            )
        for label, data in methods.items():
            if data[dim].values.tolist() != values:
                methods[label] = data.assign_coords({dim: data[dim]}).sel({dim: values})
    measures = _common_measures({repr(label): {label: d} for label, d in methods.items()}, [])
    for name in measures:
        # A result that was saved without directions takes them from the results beside it.
        for declared in {direction(data[name]) for data in methods.values()} - {None}:
            methods = declare(methods, name, declared == "maximize")
    return _tree(methods, measures)


def _check_axes(named: Mapping[str, xr.DataTree]) -> None:
    """Refuse an axis of the problem, the stream or a measure that only some results have."""
    axes = {}
    for name, result in named.items():
        methods = by_method(narrow(result, {})).values()
        axes[name] = {str(axis) for data in methods for axis in _shared_axes(data)}
    for a, b in itertools.permutations(named, 2):
        for axis in sorted(axes[a] - axes[b]):
            if not has_method_axis(named[a], axis):
                raise ValueError(
                    f"the runs of {a} and {b} do not pair: the axis {axis!r} is part of the "
                    "problem, stream or measures of only one of them"
                )


def _with_all_settings(methods: Methods) -> Methods:
    """`methods` with the same shared axes.

    An axis with `tune=False` may sit inside only some methods. Each other method has the same runs
    at all of its values, and so can be compared with them at each value.
    """
    grids = {axis: data[axis] for data in methods.values() for axis in _shared_axes(data)}
    widened = {}
    for label, data in methods.items():
        for axis in [axis for axis in grids if axis not in _shared_axes(data)]:
            if axis in data.coords:
                raise ValueError(
                    f"the axis {axis!r} is tuned in {label!r}, and is a setting of another method; "
                    "give the two axes different names"
                )
            data = data.expand_dims({axis: grids[axis].values})
            data = data.transpose("seed", *grids, ..., missing_dims="ignore")
        widened[label] = data
    return widened


def named_results(results: Results) -> Mapping[str, xr.DataTree]:
    """Each result under the name that messages and labels use for it."""
    if isinstance(results, list | tuple):
        results = {f"result {number}": result for number, result in enumerate(results, 1)}
    if not isinstance(results, dict):
        return {"result": results}  # type: ignore[dict-item]
    if not results:
        raise ValueError("there is no result to show; give at least one")
    return results


def _common_measures(parts: Mapping[str, Methods], wanted: Sequence[str | None]) -> list[str]:
    """The measures that every method has, among which those `wanted` must be."""
    nodes = [(name, data) for name, methods in parts.items() for data in methods.values()]
    for (name, data), measure in itertools.product(nodes, filter(None, wanted)):
        try:
            pick_measure(data, measure)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    names = [measure_names(data) for _, data in nodes]
    if common := [name for name in names[0] if all(name in other for other in names)]:
        return common
    listed = "; ".join(dict.fromkeys(f"{n} has {', '.join(measure_names(x))}" for n, x in nodes))
    raise ValueError(f"there is no measure in common: {listed}")


def _other_seeds(old: list[int], new: list[int]) -> str:
    if set(old) == set(new):
        return ""
    if len(old) == len(new):
        return f"the seeds differ (only one has seed {min(set(old) ^ set(new))})"
    return f"the number of seeds differs ({len(old)} and {len(new)}); run both with the larger"


def _shared_values(methods: Methods, dim: Hashable) -> list:
    """The values along `dim` that every method has, in the order of the first."""
    first, *others = (data[dim].values.tolist() for data in methods.values())
    shared = set(first).intersection(*others)
    return [value for value in first if value in shared]


def _shared_axes(data: xr.Dataset) -> list[Hashable]:
    dims = data[measure_names(data)[0]].dims
    return [dim for dim in dims[: dims.index("samples")] if dim not in ("seed", *own_axes(data))]


def _relabelled(parts: Mapping[str, Methods]) -> Methods:
    labels = [label for methods in parts.values() for label in methods]
    merged: Methods = {}
    for name, methods in parts.items():
        for label, data in methods.items():
            new = label if labels.count(label) == 1 else f"{label} ({name})"
            while new in merged or (new != label and new in labels):
                new += "′"
            merged[new] = data
    return merged


def _tree(methods: Methods, measures: Sequence[str]) -> xr.DataTree:
    nodes = {}
    for number, (label, data) in enumerate(methods.items()):
        unshared = [name for name in measure_names(data) if name not in measures]
        nodes[f"method {number}"] = data.drop_vars(unshared).assign_attrs(label=label)
    return xr.DataTree.from_dict(nodes)
