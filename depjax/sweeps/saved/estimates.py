"""Keeping the constants that measures estimated, such as ρ̂, when a saved sweep is extended.

A new value on an axis can raise an estimate, and the new readings could then not be compared with
the saved ones.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from depjax.base.axis import lift
from depjax.base.measures import OutputRule
from depjax.base.store import Store
from depjax.measures.scales import Scaled, power_of_two
from depjax.sweeps.experiment import Experiment
from depjax.sweeps.saved.description import Json, describe
from depjax.sweeps.saved.loading import read_result
from depjax.sweeps.saved.record import Record
from depjax.sweeps.saved.store import UNFINISHED

M = TypeVar("M")


def with_saved_estimates(experiment: Experiment, out: Path) -> Experiment:
    """The experiment, with each estimate replaced by the one that the work in `out` used."""
    rules = next(iter(experiment.cells.values())).measures
    if not dict(_estimates(describe(rules))):
        return experiment
    rules = with_estimates_in(_saved_measures(out), rules)
    cells = {k: dataclasses.replace(cell, measures=rules) for k, cell in experiment.cells.items()}
    return dataclasses.replace(experiment, cells=cells)


def with_estimates_in(description: Json, measures: Mapping[str, M]) -> dict[str, M]:
    """The measures, with the estimates that a description of earlier measures holds."""
    saved = dict(_estimates(description))

    def kept(part: object) -> object:
        if isinstance(part, OutputRule):
            part = part.around(lift(kept, part.measure))
        if isinstance(part, Scaled) and (kind := str(describe(type(part)))) in saved:
            return part.with_estimate(saved[kind])
        return part

    return {name: lift(kept, measure) for name, measure in measures.items()}


def _saved_measures(out: Path) -> Json:
    """The description of the saved measures. `Output` reports a file that cannot be read."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        return Record.of_result(read_result(out).attrs).identity["measures"]
    store = Store.beside(out)
    for name in [UNFINISHED, *store.names("block-*.npz")]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return Record.of_result(json.loads(store.header(name)["record"])).identity["measures"]
    return None


def _estimates(description: Json) -> Iterator[tuple[str, float]]:
    """Each kind of measure that has an estimate. In one sweep, all of a kind have the same one."""
    if isinstance(description, dict):
        if "use" in description and "estimated_curvature" in description:
            # A description rounds its numbers to 13 digits.
            rounded = float(description["estimated_curvature"])
            yield str(description["use"]), float(power_of_two(rounded))
        description = list(description.values())
    if isinstance(description, list):
        for part in description:
            yield from _estimates(part)
