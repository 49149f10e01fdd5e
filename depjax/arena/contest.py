"""One method on one instance. `search` tunes the method on some seeds, and other seeds judge it."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PyTree

from depjax import Problem, search, sweep
from depjax.analysis import by_method
from depjax.arena.cache import name_of
from depjax.arena.entrants import ARGUMENT, STEP, Entrant
from depjax.arena.instances import Instance
from depjax.base import Axis, DepjaxWarning, Law, Method, Set, Stream, trees
from depjax.base.axis import cells
from depjax.base.conversions import in_precision
from depjax.streams import Batched, Indexed
from depjax.sweeps import dry_run

TUNING_SEEDS, JUDGING_SEEDS = 16, 32
HORIZON, LAW = "the horizon", "each sample's state and the stationary law"
_FACTS = "solution", "minimum", "smoothness", "gradient_bound", "gradient_lipschitz", "states"
_TRACED = "at", "problem", "stream", "run", "measures", "whole", "values", "unseen"
_SETTINGS = "precision", "matmul_precision", "threefry_partitionable"
_IN_THE_TABLE = ".*(runs diverged|diverged on a tuning seed|on the edge of the values tried)"


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method reached on an instance, or why it cannot run there."""

    refusal: str = ""
    errors: Sequence[float] = ()
    """Each judging seed's final error, or its reward's negative. A diverged run has +inf."""
    tuning_error: float = np.inf
    constant: float | None = None
    setting: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """The chosen values of the other tuned arguments."""
    trials: int = 0
    on_edge: bool = False
    knows: Sequence[str] = ()
    """What the method reads beyond the samples."""
    notes: Sequence[str] = ()

    @classmethod
    def refused(cls, error: Exception) -> "Outcome":
        """The outcome of a method that raised `error`."""
        text = str(error).partition("\n")[0].removeprefix("method 'it': ")
        is_plain = isinstance(error, ValueError | TypeError) and text
        return cls(refusal=(text if is_plain else f"{type(error).__name__}: {text}")[:300])

    @property
    def mean(self) -> float:
        """The mean error. It is +inf if a run diverged, or if the method cannot run."""
        return float(np.mean(self.errors)) if len(self.errors) else np.inf


class Contest:
    """A method on an instance. Making a contest traces the method, so faults show before any run.

    Args:
        instance: The problem, the stream and the measure.
        entrant: The method.
        trials: The number of trials that the search gets.
    """

    def __init__(self, instance: Instance, entrant: Entrant, trials: int) -> None:
        self._instance, self.method = instance, entrant.method
        self.is_traceable = True
        """Whether all constants share a compiled program."""
        empty = None
        if entrant.untraced is not None:
            with contextlib.suppress(Exception):  # a fault that is not due to tracing comes again
                empty = self._trace()
            if empty is None:
                self.method, self.is_traceable = entrant.untraced, False
        if empty is None:
            empty = self._trace()

        reads = json.loads(empty["it"].attrs["reads"])
        self.knows = sorted(_knowledge(reads, next(cells(self.method)), instance.stream))
        identity, found = (json.loads(empty.attrs[name]) for name in ("identity", "fingerprints"))
        traces = [{name: one[name] for name in _TRACED} for one in found["methods"]["it"]]
        self.key: str | None = None
        """The contest's name in the cache. There is none if a trace cannot show all that runs."""
        if self.is_traceable and not any(one["unseen"] for one in traces):
            sizes = instance.samples, instance.seed, instance.floor, instance.is_reward, trials
            self.key = name_of((sizes, traces, [identity[name] for name in _SETTINGS]))

    def _trace(self) -> xr.DataTree:
        with _noting(self._instance):
            return dry_run(**_arguments(self._instance, {"it": self.method}))

    def starts_finite(self) -> bool:
        """Whether the error is still finite after one step, for any seed and constant."""
        arguments = _arguments(self._instance, {"it": self.method})
        arguments.update(seeds=TUNING_SEEDS, checkpoints=[1])
        with _noting(self._instance):
            runs = sweep(**arguments, progress=False)
        return bool(np.isfinite(runs["it"]["error"]).any())


def run_contests(
    instance: Instance, contests: Mapping[str, Contest], trials: int
) -> dict[str, Outcome]:
    """Tune and judge several methods in one search, which compiles them side by side."""
    with _noting(instance) as caught:
        result = search(
            **_arguments(instance, {label: one.method for label, one in contests.items()}),
            criterion="error",
            trials=trials,
            tuning_seeds=TUNING_SEEDS,
            maximize=instance.is_reward,
            progress=False,
        )
    messages = dict.fromkeys(str(warning.message) for warning in caught)
    outcomes = {}
    for label, runs in by_method(result).items():
        if runs[STEP.name].isnull():
            raise ValueError(f"{label} cannot be ranked: {runs['error'].attrs['withheld']}")
        own = (message.removeprefix(f"method {label!r}: ") for message in messages)
        notes = [message for message in own if not message.startswith("method '")]
        outcome = _outcome(instance, runs.isel(samples=-1))
        outcomes[label] = dataclasses.replace(outcome, knows=contests[label].knows, notes=notes)
    return outcomes


def _outcome(instance: Instance, runs: xr.Dataset) -> Outcome:
    """The outcome of one method, from the last readings of its search."""
    sign = -1 if instance.is_reward else 1
    errors = np.maximum(sign * runs["error"].values, instance.floor)
    errors[np.isnan(errors)] = np.inf
    if np.any(runs["outside"].values[np.isfinite(errors)] > 1e-3):
        return Outcome(refusal="its output leaves the problem's set; project it in `step`")
    trials = json.loads(runs.attrs["trials"])
    means = [sign * trial["mean"] for trial in trials if trial["mean"] is not None]
    tuning_error = max(min(means, default=np.inf), instance.floor)
    others = [name for name in json.loads(runs.attrs["tuned_axes"]) if name != STEP.name]
    return Outcome(
        errors=errors.tolist(),
        tuning_error=tuning_error,
        constant=runs[STEP.name].item(),
        setting={name.removeprefix(ARGUMENT): runs[name].item() for name in others},
        trials=len(trials),
        on_edge=bool(runs["on_edge"]) and tuning_error > instance.floor,
    )


def _arguments(instance: Instance, methods: Mapping[str, Method | Axis]) -> dict[str, Any]:
    """The arguments of a sweep or a search on an instance."""
    return {
        "problem": instance.problem,
        "stream": instance.stream,
        "methods": methods,
        "measures": {"error": instance.measure, "outside": _outside},
        "seeds": TUNING_SEEDS + JUDGING_SEEDS,
        "samples": instance.samples,
        "checkpoints": [instance.samples],
        "seed": instance.seed,
    }


@contextlib.contextmanager
def _noting(instance: Instance) -> Iterator[list[warnings.WarningMessage]]:
    """Work in the instance's precision, and collect the warnings that the table does not show."""
    with in_precision(instance.is_float64), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DepjaxWarning)
        warnings.filterwarnings("ignore", _IN_THE_TABLE, DepjaxWarning)
        yield caught


def _outside(problem: Problem, law: Law, params: PyTree) -> Array:
    """The distance to the problem's set, as a share of the point's length."""
    if not isinstance(problem.regularizer, Set):
        return jnp.zeros(())
    gap = trees.norm(jax.tree.map(jnp.subtract, params, problem.regularizer.project(params)))
    return jnp.where(gap > 0, gap / trees.norm(params), 0)


def _knowledge(reads: list[str], method: Method, stream: Stream) -> Iterator[str]:
    """The facts that a method reads, besides gradients and the prox."""
    if "horizon" in reads:
        yield HORIZON
    yield from (f"the problem's {fact}" for fact in _FACTS if f"problem.{fact}" in reads)
    wrapped = method.wrap_stream(stream)
    if wrapped is not stream and not isinstance(stream, Batched):  # a batch is only told its size
        yield LAW if isinstance(wrapped, Indexed) else "the stream itself"
