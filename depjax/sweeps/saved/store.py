"""The files of a sweep: its result, and the folder `<result>.state` from which it goes on.

This module alone knows the stored format of a block. A block's file says what it holds and which
experiment it belongs to, so new work never overwrites old work. Old files are deleted only after
the result that replaces them is written.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Array

from depjax.base import trees
from depjax.base.checks import warn
from depjax.base.store import Damaged, Store
from depjax.loop.watching import Watch
from depjax.sweeps.blocks import Block, Progress, empty_reports, padded
from depjax.sweeps.outline import Outline, guessed_outline
from depjax.sweeps.program import Box, Program
from depjax.sweeps.result import Node, build_tree
from depjax.sweeps.saved import FORMAT_VERSION, earlier
from depjax.sweeps.saved.description import Json
from depjax.sweeps.saved.plan import Task, make_plan
from depjax.sweeps.saved.record import Piece, Record
from depjax.sweeps.trace import Slot

if TYPE_CHECKING:
    import xarray as xr

UNFINISHED = "unfinished"
"""The file that lists the calls since the last result, and describes the latest of them."""


class State:
    """The blocks that are saved for one output.

    Args:
        out: The result's path.
        asked: The present experiment, if there is one.
    """

    def __init__(self, out: Path, asked: Record | None) -> None:
        self.store = Store.beside(out)
        self.latest = self._read_marker()
        self.earlier = earlier.read_plan(self.store, asked)
        self.pieces: list[Piece] = []
        self._damaged: list[str] = []
        records = functools.cache(lambda text: Record.of_result(json.loads(text)))
        for name in self.store.names("block-*.npz"):
            try:
                self.pieces += self._read_piece(name, records)
            except FileNotFoundError:  # a running sweep has just replaced it
                continue
            except Damaged as error:
                warn(f"{error} and cannot be read, so that part of the run starts again")
                self._damaged.append(name)

    def _read_marker(self) -> dict[str, Json] | None:
        try:
            return self.store.header(UNFINISHED)
        except (FileNotFoundError, NotADirectoryError, Damaged):
            return None

    def _read_piece(self, name: str, records: Callable[[str], Record]) -> list[Piece]:
        with self.store.arrays(name) as file:
            if "json" in file:
                header = json.loads(file["json"].tobytes())
                if header["format_version"] > FORMAT_VERSION:
                    raise ValueError(
                        f"{self.store.folder} has format version {header['format_version']}; "
                        "upgrade depjax"
                    )
                record = records(header["record"])
                is_unfinished = bool(self.latest and header["call"] in self.latest["calls"])
            elif self.earlier and name in self.earlier.entries:
                header = self.earlier.entries[name]._asdict()
                record, is_unfinished = self.earlier.record, not self.earlier.is_finished
                if str(file["header"]) != header["header"]:
                    raise Damaged(f"{self.store.folder / name} is damaged or out of date,")
            else:
                return []
            piece = Piece(
                record=record,
                method=header["method"],
                samples=int(file["samples"]),
                stops=file["stops"].tolist(),
                file=name,
                at=header["at"],
                cells=header["cells"],
                size=tuple(header["size"]),
                is_unfinished=is_unfinished,
                trusted=header.get("trusted", ""),
            )
        return [piece]

    def load(self, program: Program, block: Block, task: Task) -> Progress:
        """The progress of a task's cells, cut out of the task's piece."""
        if task.piece is None:
            return Progress()
        piece, picks = task.piece, padded(task.picks, block.size)
        progress = Progress(piece.samples, reports=empty_reports(program, block.size))
        try:
            with self.store.arrays(piece.file) as file:
                progress.start_was_outside = bool(file["start_was_outside"])
                progress.seconds = float(file.get("seconds", 0))
                carry = _group(file, "carry", piece, list(map(str, program.carry)))
                reports = _group(file, "report", piece, list(progress.reports))
            remainders = list(program.remainders.values())
            is_losing = bool(remainders) and all(str(name) in carry for name in remainders)
            progress.watch = Watch(is_losing)
            for name in program.carry + (remainders if is_losing else []):
                saved = _picked(carry[str(name)], picks)
                progress.carry[name] = _restored(saved, program.slots[name], block.size)
            passed = [n for n in program.experiment.readings if n <= piece.samples]
            for key, target in progress.reports.items():
                saved = _picked(reports[key][list(map(piece.stops.index, passed))], picks, first=1)
                target[: len(passed)] = _narrowed(saved, (len(passed), *target.shape[1:]))
        except (KeyError, ValueError):
            raise ValueError(
                f"the saved state of method {piece.method!r} has other arrays than the method "
                "needs, so it cannot go on; compute it again with --update (update=True in Python)"
            ) from None
        is_at_end = piece.samples >= program.stops[-1].samples
        progress.is_finished = is_at_end and not program.names("floors")
        return progress

    def clear(self, obsolete: Sequence[Piece]) -> None:
        """Delete what the result, which is now written, has made obsolete."""
        for name in [*(piece.file for piece in obsolete), *self._damaged, UNFINISHED]:
            self.store.remove(name)
        if self.earlier and not set(self.earlier.entries) & set(self.store.names("block-*.npz")):
            for name in earlier.PLANS:
                self.store.remove(name)


class Writer:
    """Saves the blocks of one call of `sweep`. It writes nothing before the first block."""

    def __init__(self, state: State, record: Record, outlines: Mapping[str, Outline]) -> None:
        self._store, self._record, self._text = state.store, record, json.dumps(record.attrs())
        self._call, self._lock = uuid.uuid4().hex[:8], threading.Lock()
        self._files: dict[Block, str] = {}
        self._marker = {
            "calls": [*(state.latest["calls"] if state.latest else ()), self._call],
            "record": self._text,
            "outlines": {label: dataclasses.asdict(x) for label, x in outlines.items()},
        }

    def save(self, program: Program, block: Block, task: Task, progress: Progress) -> None:
        """Write a block's file, in place of the one that this call wrote for it before."""
        with self._lock:
            if not self._files:
                self._store.write(UNFINISHED, self._marker)
            name = self._files.setdefault(block, f"block-{self._call}-{len(self._files)}.npz")
        grid = self._record.grids[block.program]
        header = {
            "format_version": FORMAT_VERSION,
            "call": self._call,
            "record": self._text,
            "method": grid.method,
            "at": grid.at,
            "cells": [[keys[i] for i in x] for keys, x in zip(grid.keys, block.cells, strict=True)],
            "size": block.size,
            "trusted": task.trusted,
        }
        stops = [n for n in program.experiment.readings if n <= progress.samples]
        arrays: dict[str, Json] = {
            "samples": progress.samples,
            "stops": stops,
            "start_was_outside": progress.start_was_outside,
            "seconds": progress.seconds,
        }
        for key, array in progress.carry.items():
            arrays[f"carry.{key}"] = _stored(array, program.slots[key], block.size)
        arrays |= {f"report.{k}": rows[: len(stops)] for k, rows in progress.reports.items()}
        self._store.write(name, header, arrays)
        piece = task.piece  # if it is of the same interrupted run, the new file holds all of it
        is_resumed = piece and piece.is_unfinished and piece.record.samples == self._record.samples
        if piece and is_resumed and task.is_whole_block and not task.trusted:
            self._store.remove(piece.file)


def readings_so_far(out: Path) -> xr.DataTree | None:
    """The tree of a sweep that has not finished, or None if the folder holds no such sweep."""
    state = State(out, None)
    if state.latest:
        record = Record.of_result(json.loads(state.latest["record"]))
        outlines = {label: Outline(**x) for label, x in state.latest["outlines"].items()}
    elif state.earlier and not state.earlier.is_finished:
        record = state.earlier.record
        outlines = {label: guessed_outline(record, label) for label in record.methods}
        if not record.fingerprints:
            raise ValueError(
                f"the sweep of {out} was interrupted, and its state has format version 1. Run it "
                "again with --trust (trust=True in Python), which lets --partial read it too"
            )
    else:
        return None
    nodes = {label: Node(record, label, outline) for label, outline in outlines.items()}
    # The latest call's own work is shown even if no trace can vouch for it.
    own = [piece for piece in state.pieces if piece.record.attrs() == record.attrs()]
    for task in [*make_plan(record, own, trust=True).tasks, *make_plan(record, state.pieces).tasks]:
        if task.piece is None:
            continue
        try:
            with state.store.arrays(task.piece.file) as file:
                stops, reports = file["stops"].tolist(), _group(file, "report", task.piece, [])
        except (FileNotFoundError, Damaged):  # a running sweep has just replaced it
            continue
        rows = [stops.index(n) for n in record.checkpoints if n in stops]
        read = {key: _picked(x[rows], task.picks, first=1) for key, x in reports.items()}
        grid = record.grids[task.program]
        nodes[grid.method].add(grid, task.cells, read, {})
    return build_tree(nodes, {**record.attrs(), "partial": 1})


def _group(
    file: Mapping[str, np.ndarray], kind: str, piece: Piece, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The arrays of the carry, or of the reports, by their names."""
    if not piece.record.fingerprints:
        return earlier.renamed(file, kind, names)
    return {k.removeprefix(f"{kind}."): file[k] for k in file if k.startswith(f"{kind}.")}


def _picked(array: np.ndarray, picks: Box, first: int = 0) -> np.ndarray:
    """Some cells of an array whose grid starts at the axis `first`. A length of 1 serves all."""
    for axis, along in enumerate(picks, first):
        if array.shape[axis] > 1:
            array = array.take(along, axis)
    return array


def _narrowed(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Another release may have repeated an array along dimensions in which it cannot vary."""
    return array[tuple(map(slice, shape))]


def _stored(array: Array | np.ndarray, slot: Slot, size: tuple[int, ...]) -> np.ndarray:
    """An array of the carry with every dimension of the grid in front."""
    data = np.asarray(jax.random.key_data(array) if trees.is_key(array) else array)
    own_shape = data.shape[len(slot.leading(size)) :]
    return data.reshape((*slot.grid_shape(size)[: len(size)], *own_shape))


def _restored(saved: np.ndarray, slot: Slot, size: tuple[int, ...]) -> Array | np.ndarray:
    model, grid = slot.model, slot.grid_shape(size)[: len(size)]
    saved = np.broadcast_to(_narrowed(saved, grid), (*grid, *saved.shape[len(grid) :]))
    if trees.is_key(model):
        data = jax.device_put(saved.reshape(*slot.shape(size), -1))
        return jax.random.wrap_key_data(data, dtype=model.dtype)
    if saved.dtype.kind == "V":  # bfloat16 is stored as raw bytes
        saved = saved.view(model.dtype)
    if (saved.dtype, saved.shape) != (model.dtype, slot.grid_shape(size)):
        raise ValueError("a saved array has another dtype or shape")
    return saved.reshape(slot.shape(size))
