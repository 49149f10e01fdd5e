"""Deciding what to keep. This is a pure function of what is saved and what is asked for.

Saved work is reused only if its traces equal the present ones, or if the user trusts it.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from depjax.sweeps.saved.description import Json, axes_in, first_difference
from depjax.sweeps.saved.record import Grid, Key, Piece, Record

Box = tuple[tuple[int, ...], ...]
_SETTINGS = ("seed", "precision", "matmul_precision", "threefry_partitionable")


class Match(enum.Enum):
    """How a method's saved work stands to the present experiment."""

    SAME = enum.auto()
    GROWN = enum.auto()
    """The runs are the same, but something new must be read along them, so they start again."""
    UNSURE = enum.auto()
    """The descriptions agree, but the traces differ or cannot be compared."""
    CHANGED = enum.auto()


class Verdict(NamedTuple):
    """A match, and in words why it is not `SAME`."""

    match: Match
    reason: str = ""


class Task(NamedTuple):
    """What becomes of a box of cells in one program's grid."""

    action: Literal["keep", "extend", "compute"]
    program: int
    cells: Box
    piece: Piece | None = None
    picks: Box = ()
    """The positions of the same cells in the piece."""
    trusted: str = ""
    """Why the piece is used on trust, if it is."""

    @property
    def is_whole_block(self) -> bool:
        """Whether the task takes up all the cells of a saved block."""
        lengths = list(map(len, self.picks))
        return self.piece is not None and lengths == list(map(len, self.piece.cells))


@dataclasses.dataclass
class Plan:
    """Each cell has one task. With any refusal, the sweep must stop and change nothing."""

    tasks: list[Task] = dataclasses.field(default_factory=list)
    refusals: dict[Piece, Verdict] = dataclasses.field(default_factory=dict)
    obsolete: list[Piece] = dataclasses.field(default_factory=list)
    """The blocks to delete once the result is written."""
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each method whose saved work is done again, why."""


def make_plan(
    asked: Record,
    saved: Sequence[Piece],
    *,
    update: bool = False,
    trust: bool = False,
    force: bool = False,
) -> Plan:
    """Say for each cell whether to keep, extend or compute it.

    Args:
        asked: The present experiment.
        saved: The saved work. Of two pieces that are equally good, the earlier is used.
        update: Accept a change, and compute again what it touches.
        trust: Go on from work whose traces differ or cannot be compared.
        force: Discard everything but an interrupted run of this very experiment.
    """
    plan, usable, unused = Plan(), {}, {}
    judge = functools.cache(lambda record, method: compare(record, asked, method))
    for piece in saved:
        match, reason = verdict = judge(piece.record, piece.method)
        is_accepted = match is Match.SAME or (match is Match.UNSURE and trust)
        if is_accepted and (misfit := _misfit(piece, asked)):
            is_accepted, verdict = False, misfit
        if force:
            is_accepted = is_accepted and piece.is_unfinished and _is_all_of(piece.record, asked)
        if is_accepted:
            usable[piece] = reason
        else:
            unused[piece] = verdict
        if not (update or force) and (refusal := _refusal(piece, asked, verdict, is_accepted)):
            plan.refusals[piece] = refusal

    end = asked.checkpoints[-1]
    ranked = sorted(usable, key=lambda piece: (bool(usable[piece]), -min(piece.samples, end)))
    for number, grid in enumerate(asked.grids):
        plan.tasks += _tasks(number, grid, {piece: usable[piece] for piece in ranked}, end)

    for piece, verdict in unused.items():
        if verdict.reason and not force and _is_redone(piece, verdict, asked, plan.tasks):
            plan.reasons.setdefault(piece.method, verdict.reason)

    kept = [task for task in plan.tasks if task.action == "keep"]
    needed = {task.piece for task in kept if not is_saved_anew(task, asked)}
    for piece in saved:
        if not piece.file or piece in needed:
            continue
        is_same_run = judge(piece.record, piece.method).match in (Match.SAME, Match.GROWN)
        is_ours = piece in usable or (is_same_run and not piece.is_unfinished)
        is_replaced = is_ours and _is_replaced(piece, asked, plan.tasks, ranked)
        if force or is_replaced or (update and piece not in usable):
            plan.obsolete.append(piece)
    return plan


def is_saved_anew(task: Task, asked: Record) -> bool:
    """Whether a task ends with new files. Work that is newly trusted gets the present record."""
    if task.action != "keep" or task.piece is None:
        return True
    is_block = bool(task.piece.file) and task.piece.samples == asked.checkpoints[-1]
    return is_block and task.trusted != task.piece.trusted


def _tasks(number: int, grid: Grid, pieces: dict[Piece, str], end: int) -> Iterator[Task]:
    """The tasks of one program. Each cell goes to the first piece that holds it."""
    left = np.ones(list(map(len, grid.keys)), bool)
    places = [{key: i for i, key in enumerate(keys)} for keys in grid.keys]
    for piece, doubt in pieces.items():
        held = _cells_in(piece, grid)
        if held is None:
            continue
        # Along each dimension, from a position in the grid to the position in the piece.
        picks = [
            {place[key]: i for i, key in enumerate(keys) if key in place}
            for place, keys in zip(places, held, strict=True)
        ]
        if not all(picks):
            continue
        shared = [list(along) for along in picks]
        action: Literal["keep", "extend"] = "keep" if piece.samples >= end else "extend"
        for box in _boxes(left[np.ix_(*shared)]):
            cells = tuple(tuple(along[i] for i in x) for along, x in zip(shared, box, strict=True))
            own = tuple(tuple(along[i] for i in x) for along, x in zip(picks, cells, strict=True))
            yield Task(action, number, cells, piece, own, doubt or piece.trusted)
        left[np.ix_(*shared)] = False
    for box in _boxes(left):
        yield Task("compute", number, box)


def _boxes(wanted: np.ndarray) -> Iterator[Box]:
    """Boxes that together hold each true entry once. Equal slices go into one box."""
    if not wanted.ndim:
        if wanted:
            yield ()
        return
    alike: dict[bytes, list[int]] = {}
    for position, part in enumerate(wanted):
        alike.setdefault(part.tobytes(), []).append(position)
    for positions in alike.values():
        yield from ((tuple(positions), *rest) for rest in _boxes(wanted[positions[0]]))


def _cells_in(piece: Piece, grid: Grid) -> list[list[Key]] | None:
    """The keys that a piece holds along each dimension of a grid, if it is of that program."""
    if piece.method != grid.method:
        return None
    if piece.file:
        return piece.cells if (piece.at, len(piece.cells)) == (grid.at, len(grid.keys)) else None
    axes: Json = piece.record.axes(piece.method)
    if any(key not in axes[name] for name, key in grid.at.items()):
        return None
    return [list(range(piece.record.seeds)), *(axes[name] for name in grid.axes)]


def _mask(piece: Piece, grid: Grid) -> np.ndarray:
    """For each cell of a grid, whether a piece holds it."""
    mask = np.zeros(list(map(len, grid.keys)), bool)
    if (held := _cells_in(piece, grid)) is not None:
        pairs = zip(grid.keys, map(set, held), strict=True)
        mask[np.ix_(*([key in own for key in keys] for keys, own in pairs))] = True
    return mask


def _is_redone(piece: Piece, verdict: Verdict, asked: Record, tasks: Sequence[Task]) -> bool:
    """Whether some of the work in an unused piece is computed again."""
    for task in tasks:
        grid = asked.grids[task.program]
        if task.action != "compute" or grid.method != piece.method:
            continue
        if verdict.match is not Match.SAME or _mask(piece, grid)[np.ix_(*task.cells)].any():
            return True
    return False


def _is_replaced(
    block: Piece, asked: Record, tasks: Sequence[Task], usable: Sequence[Piece]
) -> bool:
    """Whether other blocks will hold the state of all of a block's cells, at least as far on."""
    end = asked.checkpoints[-1]
    for number, grid in enumerate(asked.grids):
        left = _mask(block, grid)
        if block.samples > end or left.sum() < math.prod(map(len, block.cells)):
            continue
        for task in tasks:
            if task.program == number and (task.piece is None or task.piece.file):
                left[np.ix_(*task.cells)] = False
        for other in usable:
            if other.file and other.samples == end > block.samples and left.any():
                left &= ~_mask(other, grid)
        return not left.any()
    return False


def _is_all_of(old: Record, new: Record) -> bool:
    return (old.checkpoints, old.grids) == (new.checkpoints, new.grids)


def _misfit(piece: Piece, asked: Record) -> Verdict | None:
    """Why a piece with the right traces cannot give the readings that are asked for."""
    old, reach = piece.record, min(piece.samples, asked.checkpoints[-1])
    grids = [grid for grid in asked.grids if grid.method == piece.method]
    if old.samples != asked.samples and any(grid.reads_horizon for grid in grids):
        return Verdict(Match.SAME, "it reads the horizon")
    had, wanted = ({n for n in record.lasting if n <= reach} for record in (old, asked))
    if had - wanted:
        return Verdict(Match.CHANGED, f"checkpoints differs: {min(had - wanted)} was removed")
    if wanted - had:
        return Verdict(Match.GROWN, f"the checkpoint {min(wanted - had)} is new")
    if lacking := {n for n in asked.checkpoints if n <= piece.samples} - set(piece.stops):
        return Verdict(Match.SAME, f"the saved run went past {min(lacking)} without a reading")
    if not piece.file and old.checkpoints != asked.checkpoints:
        return Verdict(Match.SAME, "its state is gone, and the result alone cannot go on")
    return None


def _refusal(piece: Piece, asked: Record, verdict: Verdict, is_accepted: bool) -> Verdict | None:
    """Why going on without a flag would overwrite a result, or give up unfinished work."""
    if piece.file:  # a finished block that is not used stays in its folder, so nothing is lost
        is_given_up = not is_accepted and verdict.match is not Match.SAME
        return verdict if piece.is_unfinished and is_given_up else None
    if not is_accepted and verdict.match in (Match.UNSURE, Match.CHANGED):
        return verdict
    loss = _loss(piece.record, asked, piece.method)
    return Verdict(Match.CHANGED, loss) if loss else None


def _loss(old: Record, new: Record, method: str) -> str:
    """What an old result holds that the new one would not."""
    if new.seeds < old.seeds:
        return f"it has seeds = {old.seeds}, which can be raised but not lowered"
    if new.samples < old.samples:
        return f"it has samples = {old.samples}, which can be raised but not lowered"
    if lost := set(old.lasting) - set(new.lasting):
        return f"checkpoints differs: {min(lost)} was removed"
    axes = new.axes(method)
    for name, keys in old.axes(method).items():
        if gone := [key for key in keys if key not in axes[name]]:
            owner = next(k for k, part in old.components(method).items() if name in axes_in(part))
            return f"{owner} differs: its axis {name!r} no longer has the value {gone[0]}"
    return ""


def compare(old: Record, new: Record, method: str) -> Verdict:
    """Whether a method's runs are the same in two experiments, wherever both have them."""
    if change := _change_of_outline(old, new, method):
        return Verdict(Match.CHANGED, change)
    before, after = old.components(method), new.components(method)
    added = [name for name in after if name not in before]
    if new.identity.get("timed") and not old.identity.get("timed"):
        added.append("timed")

    def described(*names: str, shared_fields: bool) -> str:
        paths = (first_difference(before[k], after[k], k, True, shared_fields) for k in names)
        return next((f"{path} differs" for path in paths if path), "")

    had = list(old.axes(method))
    if had != [name for name in new.axes(method) if name in had or not added]:
        reason = described(*before, shared_fields=False) or f"the axes of methods.{method} differ"
        return Verdict(Match.CHANGED, reason)
    part = _differing_part(old, new, method, bool(added))
    doubt = _doubt(old, new, method)
    if part or doubt:
        if change := described(*filter(None, [part]), *before, shared_fields=True):
            return Verdict(Match.CHANGED, change)
        if part:
            doubt = described(part, shared_fields=False) or (
                f"{part} differs, in its code, in a value that the code reads, or by an upgrade"
            )
        return Verdict(Match.CHANGED if added else Match.UNSURE, doubt)
    return Verdict(Match.GROWN, f"{added[0]} is new") if added else Verdict(Match.SAME)


def _change_of_outline(old: Record, new: Record, method: str) -> str:
    """A change that needs no look at the components."""
    if method not in new.methods:
        return f"methods.{method} was removed"
    for name in _SETTINGS:
        if name in old.identity and old.identity[name] != new.identity.get(name):
            return f"{name} differs"
    if removed := [name for name in old.components(method) if name not in new.components(method)]:
        return f"{removed[0]} was removed"
    if old.identity.get("timed") and not new.identity["timed"]:
        return "timed was removed"
    return ""


def _doubt(old: Record, new: Record, method: str) -> str:
    """Why equal fingerprints would not show that the runs are the same."""
    if not old.fingerprints:
        return "it has format version 1, which holds no fingerprints to compare"
    if hidden := sorted({name for trace in new.traces(method) for name in trace["unseen"]}):
        return f"methods.{method} calls {', '.join(hidden)}, which no trace can look into"
    return ""


def _differing_part(old: Record, new: Record, method: str, has_grown: bool) -> str:
    """The first component in which two programs at the same place of the grid differ."""
    own = f"methods.{method}"
    for a in old.traces(method):
        for b in new.traces(method):
            if any(b["at"].get(name, key) != key for name, key in a["at"].items()):
                continue
            for owner, tables in a["values"].items():
                for had, has in zip(tables, b["values"].get(owner, ()), strict=False):
                    if any(has.get(key, text) != text for key, text in had.items()):
                        return own if owner == "method" else owner
            parts = [f"measures.{k}" for k, x in a["measures"].items() if x != b["measures"][k]]
            if a["run"] != b["run"]:
                parts.insert(0, own)
            if a["whole"] != b["whole"] and not has_grown:
                parts.append(own)
            if parts:
                return next(
                    (name for name in ("stream", "problem") if a[name] != b[name]), parts[0]
                )
    return ""


def reused_shares(plan: Plan, asked: Record) -> dict[str, float]:
    """For each method, the share of its samples that saved work has consumed already."""
    end = max(asked.checkpoints[-1], 1)
    done, total = dict.fromkeys(asked.methods, 0), dict.fromkeys(asked.methods, 0)
    for task in plan.tasks:
        method, cells = asked.grids[task.program].method, math.prod(map(len, task.cells))
        total[method] += cells * end
        if task.piece:
            done[method] += cells * (end if task.action == "keep" else task.piece.samples)
    return {method: done[method] / total[method] for method in asked.methods}
