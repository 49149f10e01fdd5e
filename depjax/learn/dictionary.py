"""A learned dictionary: coding with it, training it further and saving it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from depjax.base.checks import as_array, counted, integer
from depjax.base.files import check_outputs, making_folder, write_atomically
from depjax.base.progress import progress_bar
from depjax.learn import storage
from depjax.learn.settings import Settings, check_budget
from depjax.learn.sources import (
    HOLDOUT,
    Feed,
    MatrixFeed,
    Source,
    as_matrix,
    by_feature,
    columns_of,
    motif_chain,
    open_feed,
    read_rows,
)
from depjax.learn.training import (
    TrainingState,
    check_optimal,
    code_rows,
    train_round,
)
from depjax.problems.dictionary import LARGE_RESIDUAL
from depjax.streams import Graph
from depjax.streams.finite.transition import Matrix

CODING_ROWS = 512
CURVE_GROWTH = 1.5


class Dictionary:
    """A learned dictionary: its atoms, the settings of its model, and the state of its training.

    Get one from `fit` or from `Dictionary.load`.

    Attributes:
        settings: The arguments of `fit`, with every default filled in.
        samples: The number of rows that training has used, repeats included.

    Examples:
        >>> from depjax.learn import Dictionary, fit
        >>> fit([[3.0, 4.0]], rank=1, l1=0.0, holdout=0).save("atoms.nc")
        >>> dictionary = Dictionary.load("atoms.nc")
        >>> print(dictionary.encode([[6.0, 8.0]]).round(2))
        [[10.]]
    """

    def __init__(self, settings: Settings, state: TrainingState) -> None:
        self.settings, self.samples = settings, 0
        self._state = state
        self._reading: storage.Reading = {}
        self._curve: tuple[tuple[int, float, float, bool], ...] = ()
        self._problem, self._method = jax.tree.map(
            lambda x: jax.device_put(x) if isinstance(x, float | np.ndarray) else x,
            (settings.problem, settings.optimizer),
        )

    def __repr__(self) -> str:
        features, rank = self.settings.features, self.settings.rank
        atoms = f"{counted(rank, 'atom')} of {counted(features, 'feature')}"
        return f"Dictionary({atoms}, {counted(self.samples, 'sample')})"

    @property
    def atoms(self) -> np.ndarray:
        """The atoms θ, as the columns of a (features, rank) array. Each has the norm 1."""
        average = np.asarray(self._state.average)
        norms = np.linalg.norm(average, axis=0)
        return average / np.where(norms > 0, norms, 1)

    @property
    def k(self) -> int | None:
        """For a network's dictionary, the number of nodes in a patch; otherwise None."""
        return self.settings.k

    @property
    def curve(self) -> xr.Dataset:
        """The learning curve, as a dataset along the dimension `samples`.

        The variable `objective` is the mean loss, and `error` is the relative error ‖X − θH‖_F /
        ‖X‖_F. Both are NaN where the optimal codes could not be found. They are measured on
        held-out rows, unless the data had too few rows to spare any. The variable `held_out` says
        which is the case.
        """
        table = np.array(self._curve, float).reshape(-1, 4).T
        variables = {"objective": table[1], "error": table[2], "held_out": table[3].astype(bool)}
        return xr.Dataset(
            {name: ("samples", values) for name, values in variables.items()},
            {"samples": table[0].astype(np.int64)},
        )

    def encode(self, rows: Matrix) -> np.ndarray:
        """Return the optimal code of each row, with shape (rows, rank), or that of one vector.

        A memory-mapped matrix is coded in blocks. If the dictionary was learned from a labelled
        table, the columns of a labelled `rows` may come in any order.

        Raises:
            ValueError: The atoms are so nearly dependent that the optimal codes cannot be found.
        """
        if np.ndim(rows) == 1:
            row = by_feature("rows", rows, self.settings.columns, axis=0)
            return self.encode(as_array("rows", row)[None])[0]
        codes, residuals, _ = self._solve(rows)
        check_optimal(residuals)
        return codes

    def reconstruct(self, rows: Matrix) -> np.ndarray:
        """Return each row rebuilt from its code h as θh, in the shape and order of `rows`."""
        rebuilt = self.encode(rows) @ self.atoms.T
        given, known = columns_of(rows, axis=rebuilt.ndim - 1), self.settings.columns
        if given and known and given != known:
            places = {str(column): place for place, column in enumerate(known)}
            if places.keys() == set(map(str, given)):
                return rebuilt[..., [places[str(column)] for column in given]]
        return rebuilt

    def objective(self, rows: Matrix) -> float:
        """Return the mean loss of `rows` at their optimal codes."""
        _, residuals, losses = self._solve(rows)
        check_optimal(residuals)
        return float(losses.mean())

    def coding_residuals(self, rows: Matrix) -> np.ndarray:
        """Return how far each row's code is from optimal. See `DictionaryLearning.code`."""
        return self._solve(rows)[1]

    def train(
        self,
        source: Source,
        samples: int | None = None,
        holdout: int = HOLDOUT,
        progress: bool | None = None,
    ) -> "Dictionary":
        """Train further, in place, and extend the curve. The arguments are those of `fit`.

        The same source gives the same held-out rows as before. A `Graph` is sampled by the kind of
        motif chain that the dictionary was learned from.
        """
        holdout = integer("holdout", holdout, at_least=0)
        samples = None if samples is None else integer("samples", samples, at_least=0)
        settings = self.settings
        if isinstance(source, Graph):
            source = motif_chain(source, settings.k, settings.chain, settings.paths)
        feed = open_feed(source, holdout, settings.seed, settings.columns)
        return self._consume(feed, samples, progress)

    def partial_fit(self, chunk: Matrix) -> "Dictionary":
        """Make one shuffled pass over one more chunk of rows, in place.

        The atoms follow the latest chunks. If the data is sorted, give `fit` or `train` an
        iterable of all the chunks instead.
        """
        matrix = as_matrix(chunk, "the chunk", self.settings.columns)
        if not matrix.shape[0]:
            return self
        return self._consume(MatrixFeed(matrix, 0, 0), matrix.shape[0], progress=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file, from which training can go on exactly as it would have.

        An earlier dictionary at `path` is replaced. Any other file there raises a `ValueError`.
        """
        path = Path(path).expanduser()
        storage.check_replaceable(path)
        check_outputs([path], own=[path])
        with making_folder(path.parent):
            write_atomically(path, self._to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Dictionary":
        """Read a file that `save` or `depjax learn` wrote. Damage raises a `ValueError`."""
        settings, state, samples, curve, reading = storage.read(Path(path).expanduser())
        dictionary = cls(settings, state)
        dictionary.samples, dictionary._reading = samples, reading
        columns = (
            curve[name].values.tolist() for name in ("samples", "objective", "error", "held_out")
        )
        dictionary._curve = tuple(zip(*columns, strict=True))
        return dictionary

    def _to_bytes(self) -> bytes:
        stored = storage.Stored(self.settings, self._state, self.samples, self.curve, self._reading)
        return storage.encode(self.atoms, stored)

    def _consume(self, feed: Feed, samples: int | None, progress: bool | None) -> "Dictionary":
        for _ in self._rounds(feed, samples, progress, self.samples):
            pass
        return self

    def _rounds(
        self, feed: Feed, samples: int | None, progress: bool | None, begun: int
    ) -> Iterator[None]:
        """Train on `samples` rows, counted from the time when `self.samples` was `begun`.

        Rows that were used since then are drawn again and passed over. It pauses after each round,
        where a shallow copy of the dictionary can go on in this way.
        """
        self._check_features(feed.features)
        feed.nonnegative = self.settings.nonnegative and self.settings.nonnegative_codes
        samples = feed.default_samples if samples is None else samples
        check_budget(self.settings, begun + (samples or 0))
        rng = np.random.default_rng([self.settings.seed, 2, begun])
        if self.samples == begun:
            self._record(feed)
        drawn = recorded = 0
        with progress_bar("learning", samples, progress) as advance:
            for rows in _limited(feed.blocks(self.settings.round_rows, rng), samples):
                drawn += len(rows)
                if drawn >= CURVE_GROWTH * recorded:
                    recorded = drawn
                if begun + drawn > self.samples:
                    self._train_round(rows)
                    if recorded == drawn:
                        self._record(feed)
                    yield
                advance(len(rows))
        self._record(feed)

    def _train_round(self, rows: np.ndarray) -> None:
        size, batch = self.settings.round_rows, self.settings.batch_size
        batches = self._scaled(rows, size, self.settings.scale).reshape(-1, batch, rows.shape[1])
        count = np.asarray(math.ceil(len(rows) / batch), np.int32)
        # The host prepares the next round during this one, and goes no further ahead.
        jax.block_until_ready(self._state.steps)
        self._state = train_round(self._problem, self._method, self._state, batches, count)
        if not np.isfinite(self._state.average).all():
            raise ValueError(
                "training overflowed: some rows are vastly larger than the first ones, whose "
                f"typical norm is {self.settings.scale:.3g}; remove or rescale them"
            )
        self.samples += len(rows)

    def _record(self, feed: Feed) -> None:
        if not len(feed.evaluation) or (self._curve and self._curve[-1][0] == self.samples):
            return
        codes, residuals, losses = self._solve(feed.evaluation)
        rows = feed.evaluation / self.settings.scale
        error = np.linalg.norm(rows - (codes / self.settings.scale) @ self.atoms.T)
        error /= np.linalg.norm(rows) or 1.0
        is_optimal = np.all(residuals <= LARGE_RESIDUAL)
        scores = (float(losses.mean()), float(error)) if is_optimal else (np.nan, np.nan)
        self._curve += ((self.samples, *scores, feed.held_out),)

    def _solve(self, rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Codes, residuals and losses, in float64 and in the data's units."""
        atoms, settings = self.atoms, self.settings
        matrix = as_matrix(rows, "rows", settings.columns)
        self._check_features(matrix.shape[1])
        count = matrix.shape[0]
        size = min(CODING_ROWS, settings.round_rows)
        codes, residuals, losses = (
            np.empty((count, settings.rank)),
            np.empty(count),
            np.empty(count),
        )
        for start in range(0, count, size):
            part = slice(start, start + size)
            block = read_rows(matrix, part, settings.loss == "kl", "rows")
            results = code_rows(self._problem, atoms, self._scaled(block, size, settings.scale))
            codes[part], residuals[part], losses[part] = (x[: len(block)] for x in results)
        if not np.isfinite(losses).all():
            raise ValueError(
                f"row {np.isfinite(losses).argmin()} is too large to code: this dictionary's rows "
                f"have a typical norm of {settings.scale:.3g}"
            )
        return codes * settings.scale, residuals, losses * settings.loss_unit

    def _scaled(self, rows: np.ndarray, size: int, scale: float) -> np.ndarray:
        """`rows / scale` in JAX's precision, padded with zero rows to one shape."""
        padded = np.empty((size, rows.shape[1]), self._state.iterate.dtype)
        wide = np.float64 if rows.dtype.itemsize > 4 or not 1e-30 < scale < 1e30 else padded.dtype
        with np.errstate(over="ignore"):
            np.multiply(rows, 1 / scale, padded[: len(rows)], dtype=wide, casting="unsafe")
        padded[len(rows) :] = 0
        return padded

    def _check_features(self, features: int) -> None:
        if features != self.settings.features:
            raise ValueError(
                f"the dictionary has {self.settings.features} features, but these rows have "
                f"{features}; each row is one sample"
            )


def _limited(blocks: Iterator[np.ndarray], samples: int | None) -> Iterator[np.ndarray]:
    """The blocks that hold the first `samples` rows, or all of them."""
    while samples != 0 and (rows := next(blocks, None)) is not None:
        yield rows[:samples]
        samples = None if samples is None else max(samples - len(rows), 0)
