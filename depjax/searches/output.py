"""A search's hold on its output: refusing a change, and saving the rounds and the result.

Each round is a sweep with an output of its own in the folder `<out>.state`. The search decides the
same rounds whenever it reads the same scores, so it resumes by going through them again.
"""

import json
import shutil
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path

import xarray as xr

from depjax.base.checks import warn
from depjax.base.files import check_outputs, seal_holds, write_netcdf
from depjax.base.store import Store
from depjax.sweeps.saved.loading import DamagedResult, read_result
from depjax.sweeps.saved.output import FORCE, refusal
from depjax.sweeps.saved.plan import Match, Verdict, make_plan
from depjax.sweeps.saved.record import Piece, Record


class Output:
    """Reads what an output holds, and refuses what would lose it. Making one changes nothing.

    Args:
        path: The result's file. The caller holds its lock.
        asked: The attributes that the present search will give its result.
    """

    def __init__(
        self,
        path: Path,
        asked: Mapping[Hashable, object],
        *,
        update: bool,
        trust: bool,
        force: bool,
    ) -> None:
        self._path, self._asked, self._folder = path, asked, Store.beside(path).folder
        self._update, self._trust, self._force = update, trust, force
        self._used: list[Path] = []
        self._is_damaged = False
        self._old = self._read()
        own = [path] if self._old is not None or self._is_damaged else []
        inputs = json.loads(str(asked.get("files", "{}"))).values()
        check_outputs([path], input_checksums=inputs, own=own, force=force)
        self._changes = [] if self._old is None else list(self._compare(self._old))
        self._refuse()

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

    def finished(self) -> xr.DataTree | None:
        """The saved result, if it is that of this very search."""
        if self._old is None or self._changes or self._force:
            return None
        names = "search", "seeds", "samples", "identity", "fingerprints", "config", "files"
        if any(self._old.attrs.get(name) != self._asked.get(name) for name in names):
            return None
        print(f"{self._path}: reused the whole search", file=sys.stderr)
        return self._old

    def saving(self, name: str, run: Callable[..., xr.DataTree]) -> xr.DataTree:
        """Call `run`, a sweep, with its work saved under this name."""
        path = self._folder / f"{name}.nc"
        # Without a result to compare with, the first round tells whether the experiment changed.
        # Other rounds follow from the scores, so what no longer fits in them is computed again.
        is_guard = self._old is None and not self._used
        self._used.append(path)
        flags = {"update": self._update or not is_guard, "trust": self._trust, "force": self._force}
        try:
            return run(out=path, **flags)
        except FileExistsError as error:
            raise FileExistsError(f"{self._path} has another search under way: {error}") from None

    def commit(self, result: xr.DataTree) -> None:
        """Write the result, and then delete the rounds that this search did not have."""
        write_netcdf(self._path, result)
        for path in set(self._folder.glob("round-*.nc")) - set(self._used):
            path.unlink()
            shutil.rmtree(Store.beside(path).folder, ignore_errors=True)
