"""One method on one instance: looked at, tuned on some seeds, and judged on others."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.arena.cache import name_of
from depjax.arena.entrants import Entrant, Setting
from depjax.arena.instances import Instance
from depjax.arena.search import FIRST, Score, search
from depjax.base import Law, Method, Set, Stream, trees
from depjax.base.axis import cells
from depjax.base.checks import DepjaxWarning
from depjax.base.conversions import in_precision
from depjax.methods.plain import as_method
from depjax.streams import Batched, Indexed
from depjax.sweeps import dry_run, sweep

TUNING_SEEDS, JUDGING_SEEDS = 16, 32
HORIZON, LAW = "the horizon", "each sample's state and the stationary law"
_FACTS = "solution", "minimum", "smoothness", "gradient_bound", "gradient_lipschitz", "states"
_TRACED = "at", "problem", "stream", "run", "measures", "whole", "values", "unseen"
_SETTINGS = "precision", "matmul_precision", "threefry_partitionable"


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method reached on an instance, or why it cannot run there."""

    refusal: str = ""
    errors: Sequence[float] = ()
    """On the judging seeds. A diverged run has +inf."""
    tuning_error: float = np.inf
    constant: float | None = None
    setting: Setting = dataclasses.field(default_factory=dict)
    trials: int = 0
    on_edge: bool = False
    knows: Sequence[str] = ()
    """What it reads beyond the samples."""
    notes: Sequence[str] = ()

    @classmethod
    def refused(cls, error: Exception) -> "Outcome":
        """That of a method which raised `error`."""
        text = str(error).partition("\n")[0].removeprefix("method 'it': ")
        is_plain = isinstance(error, ValueError | TypeError) and text
        return cls(refusal=(text if is_plain else f"{type(error).__name__}: {text}")[:300])

    @property
    def mean(self) -> float:
        """The mean error; +inf if a run diverged or none ran."""
        return float(np.mean(self.errors)) if len(self.errors) else np.inf


class Contest:
    """Making one traces the method on the instance, so a fault in it surfaces before any run."""

    def __init__(self, instance: Instance, entrant: Entrant, cap: int) -> None:
        self._instance, self._entrant, self._cap = instance, entrant, cap
        self._notes: dict[str, None] = {}
        seen = None
        with contextlib.suppress(Exception):  # a fault that is not due to tracing comes again below
            seen = [self._observe(setting) for setting in entrant.settings]
        if seen is None:
            self._entrant = dataclasses.replace(entrant, is_traceable=False)
            seen = [self._observe(setting) for setting in entrant.settings]
        self.knows = sorted({fact for knows, _ in seen for fact in knows})
        self.key: str | None = None
        """What would run, if a trace shows all of it."""
        traces = [one for _, (methods, _) in seen for one in methods["it"]]
        if self._entrant.is_traceable and not any(one["unseen"] for one in traces):
            sizes = instance.samples, instance.seed, instance.floor, cap
            self.key = name_of((sizes, entrant.settings, [parts for _, parts in seen]))

    @property
    def is_traceable(self) -> bool:
        """Whether all constants share a compiled program."""
        return self._entrant.is_traceable

    def starts_finite(self) -> bool:
        """Whether any run of the first round still holds numbers after one step."""
        setting = self._entrant.settings[0]
        return bool(np.isfinite(self._sweep(setting, self._allowed(FIRST, setting), 1)[1]).any())

    def run(self) -> Outcome:
        """Tune the method, and judge the choice.

        Each round runs the judging seeds too, which costs less than compiling for them apart.
        The search never sees them.
        """
        settings, found = self._entrant.settings, {}

        def scores(position: int, exponents: Sequence[float]) -> list[Score]:
            allowed = self._allowed(exponents, settings[position])
            runs = self._sweep(settings[position], allowed, self._instance.samples)
            for i, exponent in enumerate(allowed):
                found[position, exponent] = [x[:, i] for x in runs]
            refused = Score(TUNING_SEEDS + 1, np.inf, np.inf)
            return [_score(*found[position, x][:2]) if x in allowed else refused for x in exponents]

        choice = search(scores, len(settings), self._cap)
        _, errors, outside = found[choice.setting, choice.exponent]
        if np.any(outside[np.isfinite(errors)] > 1e-3):
            return Outcome(refusal="its output leaves the problem's set; project it in `step`")
        return Outcome(
            errors=errors[TUNING_SEEDS:].tolist(),
            tuning_error=float(errors[:TUNING_SEEDS].mean()),
            constant=10**choice.exponent,
            setting=settings[choice.setting],
            trials=choice.trials,
            on_edge=choice.on_edge,
            knows=self.knows,
            notes=list(self._notes),
        )

    def _allowed(self, exponents: Sequence[float], setting: Setting) -> list[float]:
        """Those for which the function gives a method: it may refuse a constant out of range."""
        allowed = []
        for exponent in exponents:
            with contextlib.suppress(ValueError, AssertionError):
                self._entrant.at(10**exponent, setting)
                allowed.append(exponent)
        return allowed

    def _arguments(
        self, setting: Setting, exponents: Sequence[float], steps: int
    ) -> dict[str, Any]:
        instance = self._instance
        return {
            "problem": instance.problem,
            "stream": instance.stream,
            "methods": {"it": self._entrant.over([10**x for x in exponents], setting)},
            "measures": {"error": instance.measure, "outside": _outside},
            "seeds": TUNING_SEEDS + JUDGING_SEEDS,
            "samples": instance.samples,
            "checkpoints": [0, steps],
            "seed": instance.seed,
        }

    def _observe(self, setting: Setting) -> tuple[list[str], Any]:
        """What the method reads beyond the samples, and the fingerprints of what it would run."""
        with self._noting():
            exponent = (self._allowed(FIRST, setting) or FIRST)[0]  # if none is, this raises why
            method = as_method(self._entrant.at(10**exponent, setting))
            empty = dry_run(**self._arguments(setting, [exponent], self._instance.samples))
        identity, traces = (json.loads(empty.attrs[name]) for name in ("identity", "fingerprints"))
        own = [{name: one[name] for name in _TRACED} for one in traces["methods"]["it"]]
        settings = {name: identity[name] for name in _SETTINGS}
        knows = _knowledge(json.loads(empty["it"].attrs["reads"]), method, self._instance.stream)
        return list(knows), ({"it": own}, settings)

    def _sweep(self, setting: Setting, exponents: Sequence[float], steps: int) -> list[np.ndarray]:
        """By seed and constant: the error at the start and at the end, and the way to the set."""
        if not exponents:
            return []
        with self._noting():
            # Trials are meant to reach steps that diverge, and the first look takes one step.
            warnings.filterwarnings("ignore", ".* runs diverged|the run ends at", DepjaxWarning)
            data = sweep(**self._arguments(setting, exponents, steps), progress=False)["it"]
        errors, outside = (np.asarray(data[name], float) for name in ("error", "outside"))
        errors = np.where(np.isnan(errors), np.inf, np.maximum(errors, self._instance.floor))
        return [errors[..., 0], errors[..., 1], outside[..., 1]]

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """Run in the instance's precision, and keep depjax's warnings for the table."""
        with (
            in_precision(self._instance.is_float64),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", DepjaxWarning)
            yield
        for warning in caught:
            self._notes[str(warning.message).removeprefix("method 'it': ")] = None


def _score(start: np.ndarray, errors: np.ndarray) -> Score:
    errors, start = errors[:TUNING_SEEDS], start[:TUNING_SEEDS]
    finite = errors[np.isfinite(errors)]
    mean = float(finite.mean()) if len(finite) else np.inf
    return Score(len(errors) - len(finite), mean, float(start.mean()))


def _outside(problem: Any, law: Law, params: PyTree) -> Array:
    """The distance to the problem's set, as a share of the point's length."""
    if not isinstance(problem.regularizer, Set):
        return jnp.zeros(())
    gap = trees.norm(jax.tree.map(jnp.subtract, params, problem.regularizer.project(params)))
    return jnp.where(gap > 0, gap / trees.norm(params), 0)


def _knowledge(reads: list[str], method: Method, stream: Stream) -> Iterator[str]:
    """What a method's start and step read, besides gradients and the prox."""
    if "horizon" in reads:
        yield HORIZON
    yield from (f"the problem's {fact}" for fact in _FACTS if f"problem.{fact}" in reads)
    wrapped = next(cells(method)).wrap_stream(stream)
    if wrapped is not stream and not isinstance(stream, Batched):  # a batch is only told its size
        yield LAW if isinstance(wrapped, Indexed) else "the stream itself"
