"""What defines a dictionary's model and its training, and the defaults that come from the data."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from depjax.base.checks import integer, real, suggest
from depjax.methods import SMM, Gradient
from depjax.optim import InverseSqrt, adagrad_norm, heavy_ball, sgd
from depjax.problems import DictionaryLearning

METHODS = ("adagrad", "sgd", "heavy_ball", "smm")
CODING_TOLERANCE = 0.04
ROUND_ROWS = 2048
ROUND_ENTRIES = 2**22
CHAINS = ("pivot", "approximate-pivot", "glauber")
MAX_RANK = 2048
MAX_ENTRIES = 2**26
"""The most numbers in the atoms, and in one batch of rows or of codes."""
MAX_STEPS = 2**31 - 4
"""Steps are counted in 32 bits."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `fit` with every default filled in, in the data's own units.

    Training divides the rows by `scale`, their typical norm, so that neither the step sizes nor
    the range of float32 depend on those units.

    A network's dictionary records the motif `chain` that it was learned from, and whether that
    chain kept to `paths`. One that was learned from a labelled table records the `columns`.
    """

    features: int
    rank: int
    k: int | None
    loss: str
    l1: float
    l2: float
    threshold: float
    offset: float
    nonnegative: bool
    nonnegative_codes: bool
    method: str
    learning_rate: float
    batch_size: int
    scale: float
    seed: int
    chain: str | None = None
    paths: bool = False
    columns: tuple[str | int, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("l1", "l2"):
            object.__setattr__(self, name, real(name, getattr(self, name), at_least=0))
        for name in ("threshold", "offset", "learning_rate", "scale"):
            object.__setattr__(self, name, real(name, getattr(self, name), above=0))
        for name in ("features", "rank", "batch_size"):
            object.__setattr__(self, name, integer(name, getattr(self, name)))
        object.__setattr__(self, "seed", integer("seed", self.seed, at_least=0))
        if self.k is not None and integer("k", self.k) ** 2 != self.features:
            raise ValueError(f"k={self.k} needs {self.k**2} features; got {self.features}")
        if self.method not in METHODS:
            raise ValueError(f"unknown method {self.method!r}{suggest(str(self.method), METHODS)}")
        if self.chain not in (None, *CHAINS):
            raise ValueError(f"unknown chain {self.chain!r}{suggest(str(self.chain), CHAINS)}")
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))  # JSON gives a list
        self.optimizer.check(self.problem)

    @property
    def round_rows(self) -> int:
        """How many rows go to the device at a time: a whole number of batches."""
        rows = min(ROUND_ROWS, ROUND_ENTRIES // self.features)
        return max(rows // self.batch_size, 1) * self.batch_size

    @property
    def loss_unit(self) -> float:
        """The loss of a row, divided by the loss of the scaled row."""
        return self.scale if self.loss == "kl" else self.scale * self.scale

    @functools.cached_property
    def problem(self) -> DictionaryLearning:
        """The problem for the scaled rows. It has the same optimal atoms."""
        kl = self.loss == "kl"
        return DictionaryLearning(
            self.features,
            self.rank,
            self.loss,
            l1=self.l1 if kl else self.l1 / self.scale,
            l2=self.l2 * self.scale if kl else self.l2,
            nonnegative=self.nonnegative,
            nonnegative_codes=self.nonnegative_codes,
            threshold=self.threshold / self.scale,
            offset=self.offset / self.scale,
            tolerance=CODING_TOLERANCE,
        )

    @functools.cached_property
    def optimizer(self) -> Gradient | SMM:
        """The method, for the scaled rows."""
        if self.method == "smm":
            return SMM(forgetting=10.0)
        if self.method == "adagrad":
            return Gradient(adagrad_norm, learning_rate=self.learning_rate, v0=1e-20)
        if self.method == "sgd":
            return Gradient(sgd, learning_rate=InverseSqrt(self.learning_rate))
        return Gradient(heavy_ball, learning_rate=InverseSqrt(self.learning_rate), beta=0.5)


def choose_settings(rows: np.ndarray, k: int | None, **given: Any) -> Settings:
    """Fill in each of `given` that is None from a random sample of the data."""
    features = rows.shape[1]
    rank = given["rank"]
    if rank is None:
        rank = min(25, max(k * (k - 1) // 2 - (k - 2) if k else features // 2, min(features, 2)))
    rank = integer("rank", rank, at_most=min(MAX_RANK, MAX_ENTRIES // features))
    integer("batch_size", given["batch_size"], at_most=MAX_ENTRIES // max(features, rank))
    largest = float(np.abs(rows).max()) or 1.0
    unit = np.asarray(rows / largest, np.float32)
    scale = largest * (math.sqrt(np.vdot(unit, unit) / len(unit)) or 1.0)
    entry = scale / math.sqrt(features)
    spread, loss = largest * _spread(unit), given["loss"]
    deviation = largest * _typical_deviation(unit) if loss == "huber" else 0.0
    # Outliers would inflate the spread, which is why the Huber loss takes a median instead.
    l1 = 0.04 * (deviation * math.sqrt(features) if loss == "huber" else spread)
    if loss == "kl":
        l1 = 0.0
    elif k:
        l1 = k / 10
    # The atoms of rows that lie near one line have only a short way to go.
    distance = max(spread / scale, 0.01) if spread > 1e-5 * scale else 1.0
    defaults = {
        "rank": rank,
        "l1": l1,
        "threshold": deviation or entry,
        "offset": 0.01 * entry,
        "nonnegative_codes": given["nonnegative"],
        "learning_rate": 2 * math.sqrt(rank) * distance if given["method"] == "adagrad" else rank,
    }
    chosen = {name: default for name, default in defaults.items() if given[name] is None}
    return Settings(features=features, k=k, scale=scale, **given | chosen)


def check_budget(settings: Settings, samples: int) -> None:
    """Refuse a total of training rows whose steps could not be counted."""
    if samples > MAX_STEPS * settings.batch_size:
        raise ValueError(
            f"samples must be at most {MAX_STEPS * settings.batch_size:,} in all, with batches of "
            f"{settings.batch_size:,}; got {samples:,}"
        )


def _spread(rows: np.ndarray) -> float:
    """The root mean square distance from the rows to the line through their mean."""
    mean = rows.mean(0)
    direction = mean / (np.linalg.norm(mean) or 1.0)
    return float(np.linalg.norm(rows - np.outer(rows @ direction, direction))) / len(rows) ** 0.5


def _typical_deviation(rows: np.ndarray) -> float:
    """The median distance from an entry to its column's median, zeros apart."""
    deviations = np.abs(rows - np.median(rows, axis=0))
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 0.0
