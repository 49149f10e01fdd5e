"""Whether two results ran the same problem, stream and measures, as their attributes record it."""

import re
from collections.abc import Iterator

import xarray as xr

from depjax.analysis.results import recorded

TRUST = "or add --trust (trust=True in Python) if you know that they agree"


class Pair:
    """Two results. Each method returns the reason why they cannot be compared, or else "".

    A part that could not be checked is such a reason too, unless the user gives `trust`.
    """

    def __init__(self, first: xr.DataTree, second: xr.DataTree, trust: bool = False) -> None:
        self._results, self._trust = (first, second), trust

    def why_unpaired(self) -> str:
        """Why a seed does not give both results the same start and the same data."""
        stated = zip(
            self._both("fingerprints", "seed"), self._both("identity", "seed"), strict=True
        )
        seeds = [described if seed is None else seed for seed, described in stated]
        precisions = self._both("identity", "precision")
        for name, (old, new) in [("root seed", seeds), ("precision", precisions)]:
            if None not in (old, new) and old != new:
                return f"the {name} differs ({old} and {new})"
        if None in seeds and not self._trust:
            return f"the root seed is not recorded; run both again, {TRUST}"
        return self._first_reason(("problem",), ("stream",))

    def why_other_measure(self, name: str, optimistic: bool = False) -> str:
        """Why the measure `name` may not be the same one in both results."""
        old, new = self._both("identity", "checkpoints")
        if optimistic and old != new:
            return f"the measure {name!r} differs (it is the best of other checkpoints)"
        return self._first_reason(("measures", name))

    def why_other_clock(self) -> str:
        """Why the seconds of the two results cannot be compared."""
        old, new = (result.root.attrs.get("device") for result in self._results)
        if old == new:
            return ""
        return f"their seconds were taken on different devices ({old} and {new}); time both on one"

    def why_other_setup(self, measure: str | None) -> str:
        """Why the problem, the stream or one measure may not be the same, whatever the seeds."""
        measures = [] if measure is None else [("measures", measure)]
        return self._first_reason(("problem",), ("stream",), *measures)

    def _first_reason(self, *paths: tuple[str, ...]) -> str:
        """A difference in any of these parts, or else a part that could not be checked."""
        doubt = ""
        for path in paths:
            part = f"the measure {path[1]!r}" if path[0] == "measures" else f"the {path[0]}"
            hashes, descriptions = self._both("fingerprints", *path), self._both("identity", *path)
            engines = self._both("fingerprints", "engine")
            if None not in hashes and hashes[0] == hashes[1]:
                continue
            is_described, (ours, theirs) = None not in descriptions, descriptions
            if is_described and (where := _first_difference(ours, theirs, ".".join(path))):
                return f"{part} differs ({where})"
            if engines[0] != engines[1]:
                cause = "they were made by different versions of depjax or JAX"
            elif None not in hashes:
                return f"{part} differs (in its code or data)"
            elif not is_described or any(map(_is_code, _entries(descriptions))):
                cause = "its code has no fingerprint"
            else:
                continue  # a description says all there is to say about built-in components
            doubt = doubt or f"{part} may differ, since {cause}; run the sweep again, {TRUST}"
        return "" if self._trust else doubt

    def _both(self, attribute: str, *path: str) -> list[object]:
        return [recorded(result, attribute, *path) for result in self._results]


def has_method_axis(result: xr.DataTree, axis: str) -> bool:
    """Whether `axis` sits inside the methods of a result, and nowhere else."""

    def is_in(part: str) -> bool:
        entries = _entries(recorded(result, "identity", part))
        return any(isinstance(entry, dict) and entry.get("axis") == axis for entry in entries)

    return is_in("methods") and not any(map(is_in, ["problem", "stream", "measures"]))


def _entries(description: object) -> Iterator[object]:
    """A description, and all that is nested in it."""
    yield description
    if isinstance(description, dict | list):
        for part in description.values() if isinstance(description, dict) else description:
            yield from _entries(part)


def _is_code(entry: object) -> bool:
    """Whether an entry stands for the user's code. Format 1 writes that as `{name: hash}`."""
    if not isinstance(entry, dict) or len(entry) != 1:
        return False
    return "code" in entry or bool(re.fullmatch("[0-9a-f]{64}", str(*entry.values())))


def _first_difference(old: object, new: object, path: str) -> str:
    """The dotted name of the first entry in which two descriptions differ, or else ""."""
    if old == new or (_is_code(old) and _is_code(new)):
        return ""
    if isinstance(old, str) and isinstance(new, str):
        # Format 1 names a library's function without the package.
        return "" if old.endswith(f":{new}") or new.endswith(f":{old}") else path
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(old.get(key), new.get(key), f"{path}.{key}") for key in new | old]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(a, b, path) for a, b in zip(old, new, strict=True)]
    else:
        return path
    return next(filter(None, (_first_difference(*pair) for pair in pairs)), "")
