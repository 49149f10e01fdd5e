"""A sweep's hold on its output: what is there, what may be kept, and writing the result."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from depjax.base.checks import warn
from depjax.base.files import check_outputs, seal_holds, write_netcdf
from depjax.sweeps.blocks import Block, Progress
from depjax.sweeps.program import Program
from depjax.sweeps.result import Node
from depjax.sweeps.saved import FORMAT_VERSION
from depjax.sweeps.saved.loading import DamagedResult, read_result
from depjax.sweeps.saved.plan import (
    Match,
    Plan,
    Task,
    Verdict,
    is_saved_anew,
    make_plan,
    reused_shares,
)
from depjax.sweeps.saved.record import Piece, Record
from depjax.sweeps.saved.store import State, Writer

if TYPE_CHECKING:
    import xarray as xr

FORCE = "Choose another output, or replace it with --force (force=True in Python)"
_UPDATE = (
    "Recompute only the methods that this touches with --update (update=True in Python), choose "
    "another output, or replace everything with --force (force=True)"
)
_TRUST = (
    "If you know that the runs are the same, go on from the saved work with --trust (trust=True)"
)


def refusal(holder: str, verdicts: Collection[Verdict]) -> FileExistsError:
    """The error for saved work that a call would lose, with its reasons and the flags that help."""
    reasons = list(dict.fromkeys(verdict.reason for verdict in verdicts))
    is_unsure = any(verdict.match is Match.UNSURE for verdict in verdicts)
    remedy = f"{_UPDATE}. {_TRUST}" if is_unsure else _UPDATE
    return FileExistsError(f"{holder}: {'; '.join(reasons[:4])}. {remedy}")


class Output:
    """Reads what an output holds and plans from it, or refuses. Making one changes nothing.

    Args:
        path: The result's file. The caller holds its lock.
        asked: The present experiment.
        nodes: The empty nodes of its result.
        inputs: The SHA-256 of each file that the experiment was read from.
    """

    def __init__(
        self,
        path: Path,
        asked: Record,
        nodes: Mapping[str, Node],
        inputs: Collection[str],
        *,
        update: bool,
        trust: bool,
        force: bool,
    ) -> None:
        self._path, self.record = path, asked
        self._result: xr.DataTree | None = None
        self._damage = ""
        methods = self._read_result(update, force)
        is_ours = self._result is not None or bool(self._damage)
        check_outputs([path], input_checksums=inputs, own=[path] if is_ours else [], force=force)
        self._state = State(path, asked)
        blocks = self._state.pieces
        if self._damage and not force:
            if not blocks:
                raise ValueError(f"{self._damage}. To run it all again, use --force (force=True)")
            blocks = [dataclasses.replace(piece, is_unfinished=True) for piece in blocks]
        # Blocks come first where they can give what an old result lacks, or need a new record.
        is_current = self._result is not None and (
            self._result.attrs["format_version"] == FORMAT_VERSION
        )
        saved = [*methods, *blocks] if is_current and not trust else [*blocks, *methods]
        self.plan: Plan = make_plan(asked, saved, update=update, trust=trust, force=force)
        self._refuse(self.plan.refusals)
        if self._damage and not force:
            warn(f"{path} is damaged or cut short, and is rebuilt from {self._state.store.folder}")

        # Work that goes on keeps its reference sample, and so does all that is added to it.
        outlines = {label: node.outline for label, node in nodes.items()}
        has_reference = any("reference" in outline.attrs["law"] for outline in outlines.values())
        used = [task.piece for task in self.plan.tasks if task.piece]
        if has_reference and not all(piece.record.lengthens for piece in used):
            fingerprints = {**(asked.fingerprints or {}), "lengthens": False}
            self.record = dataclasses.replace(asked, fingerprints=fingerprints)
        self._writer = Writer(self._state, self.record, outlines)

    def _read_result(self, update: bool, force: bool) -> list[Piece]:
        """One piece for each method of the result that is there."""
        path = self._path
        if not path.is_file() or not path.stat().st_size:
            return []
        try:
            self._result = read_result(path)
            record = Record.of_result(self._result.attrs)
        except DamagedResult as error:
            self._damage = str(error)
            return []
        except (ValueError, KeyError) as error:
            if force:
                return []
            cause = f"{path} has lost its attribute {error}" if type(error) is KeyError else error
            raise FileExistsError(f"{cause}. {FORCE}") from None
        if "search" in self._result.attrs:
            if update or force:
                return []
            raise FileExistsError(f"{path} is the result of a search, and not of a sweep. {FORCE}")
        if not self._is_as_written(self._result, record):
            if update or force:
                return []
            raise FileExistsError(
                f"{path} was edited or saved again by another program. Move it away, or let "
                "--update (update=True in Python) rebuild it from the saved state"
            )
        trusted = json.loads(self._result.attrs.get("trusted", "{}"))
        stops = record.checkpoints
        return [
            Piece(record, k, stops[-1], stops, trusted=trusted.get(k, "")) for k in record.methods
        ]

    def _is_as_written(self, result: xr.DataTree, record: Record) -> bool:
        if record.fingerprints:
            return bool(seal_holds(self._path))
        nodes = self._nodes()  # version 1 has no seal, so only the shape can be checked
        return set(nodes) == set(record.methods) and all(
            node["diverged"].shape == (record.seeds, *map(len, record.axes(label).values()))
            and node.sizes["samples"] == len(record.checkpoints)
            and set(record.identity["measures"]) <= set(node.data_vars)
            for label, node in nodes.items()
        )

    def _nodes(self) -> dict[str, xr.DataTree]:
        """The nodes of the earlier result, by their methods' labels."""
        children = self._result.children.values() if self._result is not None else ()
        return {node.attrs.get("label", ""): node for node in children}

    def _refuse(self, refusals: Mapping[Piece, Verdict]) -> None:
        if not refusals:
            return
        holder = f"{self._state.store.folder} holds an unfinished run of another experiment"
        if not all(piece.file for piece in refusals):
            holder = f"{self._path} holds another experiment"
        if all(verdict.match is Match.UNSURE for verdict in refusals.values()):
            holder = f"the work saved for {self._path} cannot be shown to be this experiment's"
        raise refusal(holder, refusals.values())

    def copy_into(self, nodes: Mapping[str, Node]) -> None:
        """Enter the cells that the plan takes from the earlier result."""
        for task in self.plan.tasks:
            if task.piece and not task.piece.file:
                grid = self.record.grids[task.program]
                source = self._nodes()[grid.method]
                nodes[grid.method].copy(grid, task.cells, source, task.piece.record, task.picks)

    def load(self, program: Program, block: Block, task: Task) -> Progress:
        """A block's saved progress, or a fresh one."""
        return self._state.load(program, block, task)

    def save(self, program: Program, block: Block, task: Task, progress: Progress) -> None:
        """Save a block's progress, unless the file that it came from says it all."""
        if progress.samples >= 0 and is_saved_anew(task, self.record):
            self._writer.save(program, block, task, progress)

    def commit(self, result: xr.DataTree) -> xr.DataTree:
        """Write the result, delete what it replaces, and say what was reused."""
        old = self._result
        if old is not None and all(task.action == "keep" for task in self.plan.tasks):
            result.attrs |= {name: old.attrs[name] for name in ("device", "versions")}
        if old is not None and self._says_the_same(old, result):
            result = old
        else:
            write_netcdf(self._path, result)
        self._state.clear(self.plan.obsolete)
        print(f"{self._path}: {self._summary()}", file=sys.stderr)
        return result

    def _says_the_same(self, old: xr.DataTree, new: xr.DataTree) -> bool:
        """Whether the file can stay as it is. One of an earlier format is not rewritten idly."""
        if list(old) != list(new) or not seal_holds(self._path):
            return False
        if old.attrs["format_version"] == FORMAT_VERSION:
            return old.identical(new)
        texts = ("identity", "config", "files", "trusted")
        return old.equals(new) and all(old.attrs.get(k) == new.attrs.get(k) for k in texts)

    def _summary(self) -> str:
        def listed(shares: Mapping[str, float]) -> str:
            names = [k if x == 1 else f"{100 * x:.3g}% of {k}" for k, x in shares.items() if x]
            return ", ".join(names) or "nothing"

        reused = reused_shares(self.plan, self.record)
        computed = {label: 1 - share for label, share in reused.items()}
        why = "; ".join(dict.fromkeys(self.plan.reasons.values()))
        return f"reused {listed(reused)}; computed {listed(computed)}" + (
            f" ({why})" if why else ""
        )
