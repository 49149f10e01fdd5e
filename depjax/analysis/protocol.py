"""The steps that come before a report and before a figure."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import xarray as xr

from depjax.analysis.combining import Results, align, combine, named_results
from depjax.analysis.comparison import judge_budget
from depjax.analysis.costs import TUNED_AT, is_off_budget, priced
from depjax.analysis.directions import declare, trend_of, undeclared
from depjax.analysis.exponents import gap_to
from depjax.analysis.families import tuned_for
from depjax.analysis.notes import warned
from depjax.analysis.partial import is_partial, so_far
from depjax.analysis.results import (
    by_method,
    direction,
    entry_dims,
    floor,
    measure_names,
    narrow,
    own_axes,
    pick_axis,
    pick_measure,
    tuned_axes,
    with_methods,
)
from depjax.analysis.tuning import (
    Undecided,
    other_budget,
    require_same_choice,
    require_same_direction,
    tune,
    with_one_text,
)


class Prepared(NamedTuple):
    """A result before and after tuning, its measure, the compared axis, and the small print."""

    whole: xr.DataTree
    best: xr.DataTree
    measure: str
    axis: str | None
    notes: list[str]


def prepare(
    results: Results,
    measure: str | None,
    criterion: str | None,
    tuned: bool,
    tuning_seeds: int | None,
    maximize: bool,
    select: Mapping[str, object] | None,
    x: str,
    compare: str | None,
    *,
    minimize: bool = False,
    trust: bool = False,
    family: str | None = None,
    one_constant: bool = False,
    optimum: float | None = None,
) -> Prepared:
    """Combine, select, price, check and tune. Warnings are raised, and kept among the notes too.

    `maximize` and `minimize` become the attribute `direction` of the measures that they concern.
    """
    if maximize and minimize:
        raise ValueError("--maximize and --minimize contradict each other; give one of them")
    if one_constant and family is None:
        raise ValueError("one constant for all instances needs their axis; give it as --family")
    select = dict(select or {})
    budget = None if x == "samples" else select.pop(x, None)
    notes = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        whole = _with_tuning_checkpoints(combine(results, measure, criterion, x, trust))
        whole = align(narrow(whole, select), x)
        if any(map(is_partial, named_results(results).values())):
            whole = so_far(whole, cut_runs="samples" not in select)
            notes.append("Partial result: the sweep has not finished, so these numbers may change.")
            if any(data.attrs.get("law") != "exact" for data in by_method(whole).values()):
                notes.append(
                    "Note: floors are measured when a run ends, so whether the numbers lie near "
                    "a floor could not be checked."
                )
        methods = by_method(whole)
        first = next(iter(methods.values()))
        name = pick_measure(first, measure)
        axis = pick_axis(methods, name, compare)
        if pick_axis(methods, name, family, "take percentiles over") and family == axis:
            raise ValueError(f"{family!r} cannot be both the family and the axis to compare along")
        if one_constant and tuned_for(methods, str(family)) == "each instance":
            raise ValueError(
                f"this result is already tuned for each value of {family!r}; one constant for all "
                "needs a sweep over a grid, and not a search"
            )
        if not trust:
            _check_reference(methods)
        usual = pick_measure(first, None) if entry_dims(first[name]) else name
        decisive = pick_measure(first, usual if criterion is None else criterion)
        require_same_choice(methods, criterion, tuning_seeds)
        if maximize or minimize:
            whole = with_methods(whole, _directed(methods, name, decisive, maximize))
            require_same_direction(methods, by_method(whole))
        if optimum is not None:
            whole = with_methods(whole, _as_gaps(by_method(whole), name, optimum))
        whole, unscored = _scored_where_tuned(priced(whole, x, budget, axis))
        if unscored:
            notes.append(f"Note: scores at this budget are withheld for {', '.join(unscored)}.")
        best = whole
        if tuned and any(d.sizes[dim] > 1 for d in methods.values() for dim in own_axes(d)):
            is_asked = criterion is not None or tuning_seeds is not None
            across = family if one_constant else None
            earlier = (data.attrs["criterion"] for data in methods.values() if tuned_axes(data))
            best, why_not = _tuned(whole, next(earlier, decisive), tuning_seeds, is_asked, across)
            if why_not:
                notes.append(f"Note: nothing is tuned: {why_not}.")
    best = with_methods(best, with_one_text(by_method(best)))
    if one_constant and tuned_for(by_method(best), str(family)):
        notes.append("One choice serves all instances: the one with the best median over them.")
    notes += _limits(best, name)
    messages = [str(notice.message) for notice in caught]
    enough, why = judge_budget(best)
    if enough is None:
        notes.append(f"Note: {why}.")
    elif not enough:
        messages.append(why)
    return Prepared(whole, best, name, axis, notes + [warned(message) for message in messages])


def _with_tuning_checkpoints(result: xr.DataTree) -> xr.DataTree:
    """`result`, in which constants that name no checkpoint were chosen at the last one."""
    methods = by_method(result)
    for label, data in methods.items():
        if tuned_axes(data) and TUNED_AT not in data.attrs:
            methods[label] = data.assign_attrs({TUNED_AT: int(data["samples"].max())})
    return with_methods(result, methods)


def _scored_where_tuned(result: xr.DataTree) -> tuple[xr.DataTree, list[str]]:
    """`result` without scores for constants that were chosen for another budget, and their methods.

    The readings stay, so curves and rates are still there.
    """
    methods, unscored = by_method(result), dict[int, list[str]]()
    for label, data in methods.items():
        if tuned_axes(data) and is_off_budget(data, data.attrs[TUNED_AT]).any():
            unscored.setdefault(int(data.attrs[TUNED_AT]), []).append(label)
    for tuned_at, labels in unscored.items():
        for label in labels:
            data, marked = methods[label], {}
            for name in measure_names(data):
                reasons = other_budget(labels, tuned_at), data[name].attrs.get("withheld")
                reason = ". Elsewhere, ".join(filter(None, reasons))
                marked[name] = data[name].assign_attrs({TUNED_AT: tuned_at, "withheld": reason})
            methods[label] = data.assign(marked)
    return with_methods(result, methods), [x for labels in unscored.values() for x in labels]


def _directed(
    methods: dict[str, xr.Dataset], measure: str, criterion: str, maximize: bool
) -> dict[str, xr.Dataset]:
    """`methods` with the direction that the user gave.

    It applies to the criterion, and to the measure if the runs drive that upwards. A criterion of
    which less is plainly better is then left alone, as in "accuracy, tuned by the objective".
    """
    if measure != criterion and trend_of(methods, measure) > 0:
        methods = declare(methods, measure, maximize)
        declared = direction(next(iter(methods.values()))[criterion])
        if declared is not None or trend_of(methods, criterion) < 0:
            return methods
    return declare(methods, criterion, maximize)


def _as_gaps(methods: dict[str, xr.Dataset], measure: str, optimum: float) -> dict[str, xr.Dataset]:
    if trend_of(methods, measure) > 0:
        raise undeclared(measure)
    return {label: x.assign({measure: gap_to(x[measure], optimum)}) for label, x in methods.items()}


def _tuned(
    result: xr.DataTree, criterion: str, seeds: int | None, is_asked: bool, across: str | None
) -> tuple[xr.DataTree, str]:
    """The tuned result. One that cannot be tuned comes back as it is, with the reason."""
    first = next(iter(by_method(result).values()))
    if not is_asked and first.sizes["seed"] < 2:
        return result, "tuning needs a second seed"
    if not is_asked and entry_dims(first[criterion]):
        return result, "tuning needs a scalar measure"
    try:
        return tune(result, criterion, seeds=seeds, across=across), ""
    except Undecided as error:
        return result, str(error)


def _check_reference(methods: Mapping[str, xr.Dataset]) -> None:
    """Refuse a stored result whose measures may rest on a reference sample that had not mixed."""
    for label, data in methods.items():
        if data.attrs.get("reference_check") == "fails":
            raise ValueError(
                f"the reference sample behind the measures of {label!r} had not mixed; run the "
                "sweep again, or add --trust (trust=True in Python) if no measure uses the law"
            )


def _limits(result: xr.DataTree, measure: str) -> list[str]:
    """What the numbers leave out, and what could not be checked."""
    notes = []
    for label, data in by_method(result).items():
        law = data.attrs.get("law")
        has_floors = any(floor(data, name) is not None for name in measure_names(data))
        if law is None:
            notes.append("Note: whether the stream's law is exact could not be checked.")
        elif floor(data, measure) is not None:
            notes.append(f"The stream's law: {law}; its error is not in the intervals.")
        elif "reference_error" in data.attrs and not has_floors:
            notes.append(
                f"Note: the stream's law is a {law}, and the result does not record its floor, so "
                "whether the numbers lie near the floor could not be checked."
            )
        notes += [
            f"Note: the values of {axis!r} are not numbers, so whether {label!r} is tuned to the "
            "edge of their grid could not be checked."
            for axis in tuned_axes(data)
            if axis in data.coords and data[axis].dtype.kind not in "biuf"
        ]
    return list(dict.fromkeys(notes))
