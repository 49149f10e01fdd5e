"""The problems on which methods are ranked: the arena's eight, and those from a user's config."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax import io, problems, prox, streams, theory
from depjax.analysis.results import setting_text
from depjax.base import Stream
from depjax.base.axis import find_axes, select
from depjax.base.conversions import in_precision
from depjax.base.measures import Direction, MeasureLike, as_rule
from depjax.config import load_config
from depjax.sweeps import dry_run

SAMPLES = 20_000


@dataclasses.dataclass(frozen=True)
class Instance:
    """A problem, its stream, and the measure that ranks the methods."""

    problem: problems.Problem
    stream: Stream
    measure: MeasureLike
    samples: int = SAMPLES
    floor: float = -np.inf
    """Errors below this are rounding, and count as equal."""
    seed: int = 0
    is_float64: bool = False
    has_limit: bool = True
    """Whether to ask theory for the statistical limit, which concerns one solution."""

    @property
    def direction(self) -> Direction:
        """Whether less or more of the measure is better, if the measure says so."""
        return as_rule(self.measure).direction

    @property
    def is_reward(self) -> bool:
        """Whether more of the measure is better."""
        return self.direction == "maximize"


def _cancer() -> Instance:
    features, labels = io.bundled_table("breast_cancer", standardize=True)
    problem = problems.LogisticRegression(features, labels, l2=0.01)
    return Instance(problem, streams.IID(problem.states), theory.Distance(squared=True), floor=1e-9)


def _token() -> Instance:
    pixels, is_high = io.bundled_table("digits", positive=[5, 6, 7, 8, 9])
    problem = problems.LogisticRegression(pixels[::3] / 16, is_high[::3], l2=0.01)
    stream = streams.Spread(io.bundled_graph("karate_club"), problem.states, sort_by=1)
    return Instance(problem, stream, theory.ObjectiveGap(), floor=1e-6)


def _wine() -> Instance:
    features, labels = io.bundled_table("wine", positive=1)
    problem = problems.LogisticRegression(features - features.mean(axis=0), labels, l2=0.01)
    return Instance(problem, streams.Refresh(problem.states, 4), theory.ObjectiveGap(), floor=1e-6)


def _squared_error(params: Array, sample: tuple[Array, Array]) -> Array:
    return (jnp.sum(params * sample[0]) - sample[1]) ** 2 / 2


def _lasso() -> Instance:
    features, response = io.bundled_table("diabetes", standardize=True)
    problem = problems.Problem(_squared_error, np.zeros(features.shape[1]), prox.L1Ball(0.8))
    stream = streams.Refresh((features, (response - response.mean()) / response.std()), 32)
    return Instance(problem, stream, theory.GradientMapping(0.25, squared=True), floor=1e-10)


def _pca() -> Instance:
    pixels = io.bundled_table("digits", "features")[::3] / 16
    problem = problems.StreamingPCA(pixels - pixels.mean(axis=0))
    return Instance(problem, streams.Refresh(problem.states, 8), theory.ObjectiveGap(), floor=1e-6)


def _network_start(key: PRNGKeyArray) -> PyTree:
    first, second = jax.random.split(key)
    hidden, output = jax.random.normal(first, (4, 8)) / 2, jax.random.normal(second, (8, 3)) / 3
    return {"hidden": hidden, "bias": jnp.zeros(8), "output": output}


def _network_loss(params: PyTree, sample: tuple[Array, Array]) -> Array:
    scores = jnp.tanh(sample[0] @ params["hidden"] + params["bias"]) @ params["output"]
    return -jnp.sum(sample[1] * jax.nn.log_softmax(scores))


def _network() -> Instance:
    features, species = io.bundled_table("iris", standardize=True)
    rows, families = (
        (features, np.eye(3)[species.astype(int)]),
        io.bundled_graph("florentine_families"),
    )
    problem = problems.Problem(_network_loss, _network_start, prox.Box(-2, 2))
    stream = streams.Spread(families, rows, sort_by=species)
    measure = theory.GradientMapping(1.0, squared=True)
    return Instance(problem, stream, measure, floor=1e-10, has_limit=False)


def _td() -> Instance:
    problem = problems.garnet()
    return Instance(problem, problem.stream, theory.Distance(squared=True), floor=1e-9)


def _steered() -> Instance:
    problem = problems.SoftMinimum(relaxation_time=16)
    return Instance(problem, problem.stream, theory.GradientMapping(squared=True), floor=1e-10)


INSTANCES: dict[str, Callable[[], Instance]] = {
    "cancer": _cancer,
    "token": _token,
    "wine": _wine,
    "lasso": _lasso,
    "pca": _pca,
    "network": _network,
    "td": _td,
    "steered": _steered,
}

_STAND_INS = "seeds=1", "timed=false", 'methods={ any = { optimizer = "sgd", learning_rate = 1 } }'


def from_config(path: Path) -> Iterator[tuple[str, Instance]]:
    """An instance for each setting of a config's axes, with its first measure as the error.

    The arena brings its own methods and seeds, so the config's are not read, and may be absent.
    """
    config = load_config(path, _STAND_INS)
    name, measure = next(iter(config.measures.items()))
    parts = config.problem, config.stream, measure
    axes, is_float64 = find_axes(parts), config.precision == "float64"
    for place in itertools.product(*(range(len(axis)) for axis in axes.values())):
        indices = dict(zip(axes, place, strict=True))
        problem, stream, one = select(parts, indices)
        with in_precision(is_float64):
            empty = dry_run(problem, stream, config.methods, {name: one}, seeds=1, samples=1)
        if empty["any"][name].dims != ("seed", "samples"):
            raise ValueError(f"{path}: {name!r} is the first measure, so it must be a scalar")
        setting = setting_text({k: axes[k].labels[i] for k, i in indices.items()})
        instance = Instance(problem, stream, one, config.samples, -np.inf, config.seed, is_float64)
        yield f"{path.stem} ({setting})" if setting else path.stem, instance
