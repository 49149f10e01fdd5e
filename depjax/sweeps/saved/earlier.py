"""The state of versions 1 and 2, in which a file `plan.json` says what each block holds."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from depjax.base.checks import warn
from depjax.base.store import Store
from depjax.sweeps.saved.description import Json, checksum
from depjax.sweeps.saved.record import Grid, Key, Record

PLANS = ("plan.json", "plan.json.copy")


class Entry(NamedTuple):
    """A block as a plan of version 2 lists it."""

    method: str
    at: dict[str, str]
    cells: list[list[Key]]
    size: list[int]
    file: str
    header: str
    """The text in the block's file that ties it to this entry."""


class EarlierPlan(NamedTuple):
    """What `plan.json` holds."""

    record: Record
    is_finished: bool
    entries: dict[str, Entry]


def read_plan(store: Store, asked: Record | None) -> EarlierPlan | None:
    """The folder's plan, or else its copy, if one of them is whole.

    Version 1 does not say which axes were looped over, so its blocks are found only with `asked`.
    """
    for name in PLANS:
        path = store.folder / name
        try:
            return _unpack(json.loads(path.read_bytes()), asked)
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError, IndexError, AttributeError):
            warn(f"{path} is damaged, and is not used")
    return None


def _unpack(content: dict[str, Json], asked: Record | None) -> EarlierPlan:
    sizes = content["seeds"], content["samples"]
    if content["format_version"] == 1 and "checksum" not in content:
        record = Record(*sizes, content["identity"], None)
        entries = list(_version_1(record, content["blocks"], asked.grids if asked else []))
    else:
        if content.pop("checksum") != checksum(content):
            raise ValueError("the checksum does not hold")
        record = Record(*sizes, content["identity"], content["fingerprints"])
        entries = [Entry(**entry) for entry in content["blocks"]]
    return EarlierPlan(record, content["finished"], {entry.file: entry for entry in entries})


def _version_1(record: Record, blocks: list[Json], grids: Sequence[Grid]) -> Iterator[Entry]:
    """The entries of version 1, as far as the first method that the present grids lack.

    That version numbers its programs, and has no checksum, so the blocks must tile each grid.
    """
    numbers, identity = itertools.count(), checksum(record.identity)
    for method in record.methods:
        own, axes = [grid for grid in grids if grid.method == method], record.axes(method)
        if not own or not set(own[0].at) <= set(axes):
            return
        for keys in itertools.product(*(axes[name] for name in own[0].at)):
            at, number = dict(zip(own[0].at, keys, strict=True)), next(numbers)
            grid = next((grid for grid in own if grid.at == at), None)
            if grid is None or not set(grid.axes) <= set(axes):
                continue
            known: list[Json] = [list(range(record.seeds)), *(axes[name] for name in grid.axes)]
            covered = np.zeros(list(map(len, known)), np.int32)
            for block in blocks:
                if block[0] != number:
                    continue
                _, start, stop, size = block
                spans = tuple(map(slice, start, stop))
                covered[spans] += 1
                cells = [along[span] for along, span in zip(known, spans, strict=True)]
                for first, last, room, along in zip(start, stop, size, cells, strict=True):
                    if not 0 < last - first == len(along) <= room:
                        raise ValueError("a block does not fit the grid")
                horizon = record.samples if grid.reads_horizon else None
                file = f"block-{'-'.join(map(str, [number, *start]))}.npz"
                yield Entry(
                    method, at, cells, size, file, json.dumps([1, identity, block, horizon])
                )
            if (covered != 1).any():
                raise ValueError("the blocks do not cover the grid once")


def renamed(
    file: Mapping[str, np.ndarray], kind: str, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The arrays of a block of version 1 under today's names. They count by their order."""
    keys = [key for key in file if key.startswith(kind) and not key.startswith("carry.reference")]
    return {name: file[key] for name, key in zip(names, keys, strict=True)}
