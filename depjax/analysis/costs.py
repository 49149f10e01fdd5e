"""Reading runs against a cost other than samples, at a budget that all of them reach."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from depjax.analysis.results import COST, as_values, by_method, cost_names, own_axes, with_methods
from depjax.base.checks import suggest

BUDGET = "budget of all methods"
TUNED_AT = "tuning_samples"
"""The attribute with the checkpoint that chose the constants. A choice at a cost has none."""
_SAME_BUDGET = 0.05
"""Budgets that differ by less than this share, as random counts do, ask for the same constants."""


def priced(
    result: xr.DataTree, x: str, budget: object = None, axis: str | None = None
) -> xr.DataTree:
    """`result` with two coordinates: each checkpoint's mean cost `x`, and the budget.

    Unless it is given, the budget of a setting is what its cheapest runs have spent at their end.
    The values of a compared `axis` share one budget, as the methods do.
    """
    if x == "samples":
        return result
    methods = by_method(result)
    _check_recorded(methods, x)
    ends: list[Any] = []
    for label, data in methods.items():
        # A diverged run may have stopped counting.
        mean = data[x].where(np.isfinite(data[x])).mean("seed").reset_coords(drop=True)
        ends.append(
            mean.isel(samples=-1, drop=True).min([*own_axes(data), *{axis} & set(mean.dims)])
        )
        spent = np.fmax.accumulate(mean.fillna(0).values, mean.get_axis_num("samples"))
        methods[label] = data.assign_coords({COST: (mean.dims, spent, {"of": label, "in": x})})
    afforded = functools.reduce(np.fmin, ends)
    if budget is not None:
        afforded = xr.full_like(afforded, _checked_budget(budget, float(afforded.min()), x))
    shared = {BUDGET: afforded.variable}
    return with_methods(result, {label: d.assign_coords(shared) for label, d in methods.items()})


def cost_name(data: xr.Dataset | xr.DataArray) -> str:
    """What the budget is counted in."""
    return str(data[COST].attrs["in"]) if COST in data.coords else "samples"


def final(values: xr.DataArray) -> xr.DataArray:
    """The runs' scores: a measure at the budget, or NaN if the constants suit another budget."""
    ends = at_budget(values)
    if TUNED_AT not in values.attrs:
        return ends
    return ends.where(np.isinf(ends) | ~is_off_budget(values, values.attrs[TUNED_AT]))


def is_off_budget(data: xr.Dataset | xr.DataArray, tuned_at: int) -> xr.DataArray:
    """The settings whose budget is not the one that `tuned_at` samples cost.

    Runs that go on past `tuned_at` samples were tuned early on purpose, and alike in all methods.
    """
    if data["samples"].max() < (1 - _SAME_BUDGET) * tuned_at:
        return xr.DataArray(True)
    if COST not in data.coords:
        return xr.DataArray(False)
    spent = data[COST].sel(samples=tuned_at, method="nearest")
    return (abs(data[BUDGET] - spent) > _SAME_BUDGET * spent).reset_coords(drop=True)


def at_budget(values: xr.DataArray) -> xr.DataArray:
    """A measure when the budget is spent.

    That is the last checkpoint, unless the budget is a cost that runs out between two checkpoints.
    Each run is then a weighted mean of its two readings. The weight makes the mean of the runs
    follow a power law between them, or a straight line where a number is not positive.
    """
    if COST not in values.coords:
        return values.isel(samples=-1)
    values, cost, budget = as_values(values), values[COST], values[BUDGET].fillna(np.inf)
    within = (cost <= budget).sum("samples")
    if not within.all() or not budget.all():
        raise ValueError(_no_budget(cost, budget, within))
    steps = [(within - 1).variable, within.clip(max=cost.sizes["samples"] - 1).variable]
    x0, x1 = (cost.variable.isel(samples=step) for step in steps)
    y0, y1 = (values.variable.isel(samples=step) for step in steps)
    m0, m1 = (y.where(np.isfinite(y)).mean("seed") for y in (y0, y1))
    with np.errstate(all="ignore"):
        straight = (budget.variable - x0) / (x1 - x0)
        growth = np.log(m1 / m0)
        curved = np.expm1(growth * np.log(budget.variable / x0) / np.log(x1 / x0)) / np.expm1(
            growth
        )
        weight = curved.where(np.isfinite(curved) & (m0 > 0), straight)
        between = y0.where((x0 == x1) | (weight == 0), (1 - weight) * y0 + weight * y1)
    last = values.drop_vars(COST).isel(samples=-1, drop=True)
    return last.copy(data=between.transpose(*last.dims).values)


def samples_afforded(data: xr.Dataset) -> int:
    """The last checkpoint that all of a method's runs reach within the budget."""
    samples = data["samples"]
    if COST in data.coords:
        samples = samples.where(data[COST] <= data[BUDGET], 0)
    return int(samples.max("samples").min())


def budget_text(data: xr.Dataset) -> str:
    """The budget, as in "after 10,000 samples"."""
    budgets = np.unique(data[BUDGET] if BUDGET in data.coords else data["samples"].max())
    if len(budgets) > 1:
        return f"at equal {cost_name(data)} in each setting"
    spent, unit = amount(budgets[0]), cost_name(data)
    return f"after {spent} {unit.removesuffix('s') if spent == '1' else unit}"


def amount(cost: float) -> str:
    """A count in full, and a time to three digits."""
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def _check_recorded(methods: Mapping[str, xr.Dataset], x: str) -> None:
    known = dict.fromkeys(name for data in methods.values() for name in cost_names(data))
    for label, data in methods.items():
        if not cost_names(data):
            measure = f" ({x!r} is a measure there)" if x in data.data_vars else ""
            raise ValueError(
                f"{label!r} was not timed, so it has no cost {x!r}{measure}; run its sweep with "
                "timed=True, or timed = true in the config"
            )
        if x not in known:
            raise ValueError(f"there is no cost {x!r}{suggest(x, ['samples', *known])}")
        if x not in cost_names(data):
            raise ValueError(
                f"{label!r} does not count {x!r}; it counts {', '.join(cost_names(data))}"
            )


def _checked_budget(wanted: Any, afforded: float, x: str) -> float:
    try:
        if 0 < float(wanted) <= afforded:
            return float(wanted)
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"a budget of {x} must be a number above 0 and at most {afforded:g}, where the cheapest "
        f"runs end; got {wanted!r}"
    )


def _no_budget(cost: xr.DataArray, budget: xr.DataArray, within: xr.DataArray) -> str:
    label, x = cost.attrs["of"], cost.attrs["in"]
    if not budget.all():
        return f"some runs spend no {x} at all, so there is no budget to share; choose another cost"
    first, budget = (a.where(within == 0).max() for a in (cost.isel(samples=0), budget))
    return (
        f"{label!r} has spent {amount(float(first))} {x} at its first checkpoint, which is more "
        f"than the budget of {amount(float(budget))}; add earlier checkpoints, or run the cheaper "
        "methods for longer"
    )
