"""A search's hold on its output: refusing a change, and saving the rounds and the result.

Each round is a sweep with an output of its own in the folder `<out>.state`. The search decides the
same rounds whenever it reads the same scores, so it resumes by going through them again.
"""

import contextlib
import json
import shutil
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from depjax.base.checks import warn
from depjax.base.files import check_outputs, seal_holds, write_netcdf
from depjax.base.store import Damaged, Store
from depjax.sweeps.saved.loading import DamagedResult, read_result
from depjax.sweeps.saved.output import FORCE, refusal
from depjax.sweeps.saved.plan import Match, Verdict, make_plan
from depjax.sweeps.saved.record import Piece, Record
from depjax.sweeps.saved.store import UNFINISHED

_UNDER_WAY = "search"
"""The file that describes a search without a result yet, and lists the blocks that predate it."""
_DECISIVE = "search", "seeds", "samples", "identity", "fingerprints"


class Output:
    """Reads what an output holds, and refuses what would lose it. Making one changes nothing.

    Args:
        path: The result's file. The caller holds its lock.
        asked: The attributes that the present search will give its result.
        departures: Finds what has changed beyond the first grid, from a result's attributes.
    """

    def __init__(
        self,
        path: Path,
        asked: Mapping[Hashable, object],
        departures: Callable[[Mapping[Hashable, Any]], list[Verdict]],
        *,
        update: bool,
        trust: bool,
        force: bool,
    ) -> None:
        self._path, self._asked, self._store = path, asked, Store.beside(path)
        self._folder = self._store.folder
        self._update, self._trust, self._force = update, trust, force
        self._used: list[Path] = []
        self._is_damaged = False
        self._old = self._read()
        own = [path] if self._old is not None or self._is_damaged else []
        inputs = json.loads(str(asked.get("files", "{}"))).values()
        check_outputs([path], input_checksums=inputs, own=own, force=force)
        self._changes = [] if self._old is None else list(self._compare(self._old))
        self._refuse()
        # With `update`, the rounds of a search that is not the saved one sort themselves out.
        if self._old is not None and not force and (self._is_repeated() or not update):
            self._changes += departures(self._old.attrs)
            self._refuse()
        self._marker = self._read_marker()

    def _read(self) -> xr.DataTree | None:
        if not self._path.is_file() or not self._path.stat().st_size:
            return None
        try:
            return read_result(self._path)
        except DamagedResult as error:
            if not (self._force or any(self._folder.glob("round-*"))):
                raise ValueError(
                    f"{error}. To run it all again, use --force (force=True)"
                ) from None
            if not self._force:
                warn(f"{self._path} is damaged or cut short, and is rebuilt from {self._folder}")
            self._is_damaged = True
        except ValueError as error:
            if not self._force:
                raise FileExistsError(f"{error}. {FORCE}") from None
        return None

    def _compare(self, old: xr.DataTree) -> Iterator[Verdict]:
        """Each way in which the present search is not the old one, or more of the old one."""
        if "search" not in old.attrs:
            yield Verdict(Match.CHANGED, "it is the result of a sweep, and not of a search")
            return
        if not seal_holds(self._path):
            yield Verdict(Match.CHANGED, "it was edited or saved again by another program")
            return
        before, after = (json.loads(str(x["search"])) for x in (old.attrs, self._asked))
        for name, value in after.items():
            can_grow = name in ("trials", "timed")
            if value != before[name] and not (can_grow and value > before[name]):
                yield Verdict(Match.CHANGED, f"it has {name} = {json.dumps(before[name])}")
        record = Record.of_result(old.attrs)
        stops = record.checkpoints
        pieces = [Piece(record, label, stops[-1], stops) for label in record.methods]
        yield from make_plan(Record.of_result(self._asked), pieces).refusals.values()

    def _refuse(self) -> None:
        changes = [x for x in self._changes if not (self._trust and x.match is Match.UNSURE)]
        if changes and not (self._update or self._force):
            raise refusal(f"{self._path} holds another experiment", changes)

    def _is_repeated(self) -> bool:
        """Whether nothing is known in which the saved result differs from the one asked for."""
        if self._old is None or self._changes:
            return False
        names = *_DECISIVE, "config", "files"
        return all(self._old.attrs.get(name) == self._asked.get(name) for name in names)

    def _read_marker(self) -> dict[str, Any]:
        """The marker of this very search if it was interrupted, and otherwise a new one."""
        asked = [str(self._asked[name]) for name in _DECISIVE]
        with contextlib.suppress(FileNotFoundError, Damaged):
            if (marker := self._store.header(_UNDER_WAY)) and marker["asked"] == asked:
                return marker
        earlier = [name for path in self._folder.glob("*.nc") for name in _blocks(path)]
        return {"asked": asked, "earlier": sorted(earlier)}

    def _has_finished(self, path: Path) -> bool:
        """Whether this search computed all of a round, before it was interrupted."""
        blocks, is_open = _blocks(path), Store.beside(path).names(UNFINISHED)
        return bool(blocks) and not is_open and set(blocks).isdisjoint(self._marker["earlier"])

    def finished(self) -> xr.DataTree | None:
        """The saved result, if it is that of this very search."""
        if self._force or not self._is_repeated():
            return None
        self._store.remove(_UNDER_WAY)
        print(f"{self._path}: reused the whole search", file=sys.stderr)
        return self._old

    def saving(self, name: str, run: Callable[..., xr.DataTree]) -> xr.DataTree:
        """Call `run`, a sweep, with its work saved under this name."""
        path = self._folder / f"{name}.nc"
        # Without a result to compare with, the first round tells whether the experiment changed.
        # Other rounds follow from the scores, so what no longer fits in them is computed again.
        is_first = not self._used
        is_guard = is_first and self._old is None and not (self._update or self._force)
        self._used.append(path)
        force = self._force and not self._has_finished(path)
        if is_first and self._force:
            self._store.write(_UNDER_WAY, self._marker)
        try:
            result = run(out=path, update=not is_guard, trust=self._trust, force=force)
        except FileExistsError as error:
            raise FileExistsError(f"{self._path} has another search under way: {error}") from None
        if is_first and not self._force:  # only now is it certain that the call is not refused
            self._store.write(_UNDER_WAY, self._marker)
        return result

    def commit(self, result: xr.DataTree) -> None:
        """Write the result, and then delete the rounds that this search did not have."""
        write_netcdf(self._path, result)
        self._store.remove(_UNDER_WAY)
        for path in set(self._folder.glob("round-*.nc")) - set(self._used):
            path.unlink()
            shutil.rmtree(Store.beside(path).folder, ignore_errors=True)


def _blocks(path: Path) -> list[str]:
    """The files of a round's state. No two calls of a sweep give a file the same name."""
    return Store.beside(path).names("block-*.npz")
