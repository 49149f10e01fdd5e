"""Numbers that are left out because they cannot be trusted, and the reasons for that.

A withheld number is NaN, and the attribute `withheld` of its variable holds the reason.
"""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from depjax.analysis.results import floor

NEAR = 5
"""A mean below this many floors is withheld. Above it, the floor is at most a fifth of the mean."""
NEAR_FOR_SLOPES = 10
"""The same for a rate. It keeps the bias of a slope over two decades within about 0.02."""


def near_floor(
    numbers: xr.DataArray | float, values: xr.DataArray, factor: float = NEAR
) -> xr.DataArray:
    """Where `numbers`, which are in the units of the measure `values`, lie near its floor."""
    error = floor(values, values.name)
    size = abs(xr.DataArray(numbers)).reset_coords(drop=True)
    return size < factor * (0 if error is None else error)


def floor_reason(values: xr.DataArray, what: str, factor: float = NEAR) -> str:
    """The reason for withholding `what`, which lies near the floor of the measure `values`."""
    return (
        f"{what} is less than {factor} times the floor of {values.name!r}, which is the error of "
        "the reference sample; use a larger reference sample, or shorter runs"
    )


def missing_reason(*measures: xr.DataArray) -> str:
    """Why some readings of these measures are NaN."""
    reasons = [
        values.attrs.get("withheld", "some runs have no reading there")
        for values in measures
        if values.isnull().any()
    ]
    return _joined(reasons)


def withhold(
    found: xr.Dataset,
    where: xr.DataArray,
    reason: str,
    names: Iterable[str] = ("estimate", "low", "high"),
) -> xr.Dataset:
    """`found` with NaN in the variables `names` wherever `where` holds, and with the reason."""
    if not np.any(where):
        return found
    reason = _joined([found.attrs.get("withheld", ""), reason])
    hidden = {name: found[name].where(~where).assign_attrs(withheld=reason) for name in names}
    return found.assign(hidden).assign_attrs(withheld=reason)


def _joined(reasons: Iterable[str]) -> str:
    return ". Elsewhere, ".join(dict.fromkeys(filter(None, reasons)))
