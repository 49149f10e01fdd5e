"""Plain data about an experiment and about the work that is saved for it."""

import dataclasses
import functools
import json
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from depjax.sweeps.experiment import default_grid
from depjax.sweeps.saved.description import Json, axes_in

Key = int | str
"""A seed, or the text of an axis's label. Unlike a position, it outlasts a change of the grid."""


class Grid(NamedTuple):
    """The cells of one program."""

    method: str
    at: dict[str, str]
    """The program's value of each looped axis."""
    axes: list[str]
    """The traced axes."""
    keys: list[list[Key]]
    """The seeds, and then the keys along each traced axis."""
    reads_horizon: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """All that a sweep's numbers depend on. Files of version 1 have no fingerprints."""

    seeds: int
    samples: int
    identity: dict[str, Json]
    fingerprints: dict[str, Json] | None

    @classmethod
    def of_result(cls, attrs: Mapping[Hashable, Json]) -> "Record":
        """The record in a result's attributes."""
        identity, fingerprints = attrs["identity"], attrs.get("fingerprints", "null")
        sizes = int(attrs["seeds"]), int(attrs["samples"])
        return cls(*sizes, json.loads(identity), json.loads(fingerprints))

    def attrs(self) -> dict[str, int | str]:
        """The record as a result's attributes."""
        return {
            "seeds": self.seeds,
            "samples": self.samples,
            "identity": json.dumps(self.identity),
            "fingerprints": json.dumps(self.fingerprints),
        }

    @property
    def methods(self) -> list[str]:
        """The labels of the methods, in order."""
        return self.identity["order of methods"]

    @functools.cached_property
    def lasting(self) -> list[int]:
        """The checkpoints that a longer run would have too."""
        return self.identity["checkpoints"] or default_grid(self.samples)

    @functools.cached_property
    def checkpoints(self) -> list[int]:
        """The result's `samples` coordinate."""
        return self.identity["checkpoints"] or sorted({*self.lasting, self.samples})

    @property
    def lengthens(self) -> bool:
        """Whether a reference sample that had not mixed was lengthened. Version 1 never did."""
        return bool(self.fingerprints and self.fingerprints["lengthens"])

    def components(self, method: str) -> dict[str, Json]:
        """The descriptions of all that one method's runs depend on, by their keys in a config."""
        parts = {name: self.identity[name] for name in ("stream", "problem")}
        parts[f"methods.{method}"] = self.identity["methods"][method]
        return parts | {f"measures.{k}": rule for k, rule in self.identity["measures"].items()}

    def axes(self, method: str) -> dict[str, list[str]]:
        """The keys along each axis of a method's result, in the order of its dimensions."""
        found = axes_in(list(self.components(method).values()))
        names = self.identity["order of axes"][self.methods.index(method)]
        return {name: found[name] for name in names if name in found}

    def traces(self, method: str) -> list[dict[str, Json]]:
        """The fingerprints of each of a method's programs."""
        return self.fingerprints["methods"][method] if self.fingerprints else []

    @functools.cached_property
    def grids(self) -> list[Grid]:
        """One grid for each program, in the order of the programs."""
        grids = []
        for method in self.methods:
            axes = self.axes(method)
            for trace in self.traces(method):
                traced = trace.get("axes", [name for name in axes if name not in trace["at"]])
                keys: list[Json] = [list(range(self.seeds)), *(axes[name] for name in traced)]
                reads_horizon = trace.get("reads_horizon", False)
                grids.append(Grid(method, trace["at"], traced, keys, reads_horizon))
        return grids


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """Saved work: one block's file, or one method of a finished result."""

    record: Record
    """The experiment that the work was done for."""
    method: str
    samples: int
    stops: list[int]
    """The numbers of samples at which it holds readings."""
    file: str = ""
    """The block's file. A result has none, and holds readings but no state to go on from."""
    at: dict[str, str] = dataclasses.field(default_factory=dict)
    cells: list[list[Key]] = dataclasses.field(default_factory=list)
    size: tuple[int, ...] = ()
    """The lengths of the block, with its padding."""
    is_unfinished: bool = False
    """Whether it belongs to a sweep that has not written its result."""
    trusted: str = ""
    """Why it once needed `trust`, if it did."""
