"""What the figures on networks share: their stream, their tuning and their panels."""

import math
import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray, PyTree
from matplotlib.axes import Axes

from depjax import analysis, plots
from depjax.base import BlockStream, DepjaxWarning
from depjax.config import Config
from depjax.streams import Recorded, sample


class DrawnAhead(BlockStream):
    """A chain whose subgraphs are all drawn as a run starts, and so off the clock.

    Its law is the frequency of each distinct subgraph in a large sample.
    """

    chain: Any
    patches: np.ndarray
    weights: np.ndarray
    length: int = eqx.field(static=True)

    def init(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return sample(self.chain, key, self.length), jnp.int32(0)

    def noise(self, key: PRNGKeyArray, n: int) -> Array:
        return jnp.zeros(n, bool)

    def advance(self, noise: Array, state: PyTree, params: PyTree) -> tuple[Array, PyTree]:
        rows, state = self.advance_many(noise[None], state, params)
        return rows[0], state

    def advance_many(self, noise: Array, state: PyTree, params: PyTree) -> tuple[Array, PyTree]:
        drawn, used = state
        rows, used = jax.lax.dynamic_slice_in_dim(drawn, used, len(noise)), used + len(noise)
        return jnp.where(used <= self.length, rows, jnp.nan), (drawn, used)

    def law(self, params: PyTree = None) -> tuple[Any, Any]:
        return self.patches, self.weights


def drawn_ahead(chain: Any, length: int, held_out: int) -> DrawnAhead:
    """Runs of `length` subgraphs, after which a run diverges, and `held_out` more for the law."""
    keys = jax.random.split(
        jax.random.key(2**31 - 1, impl="threefry2x32"), math.ceil(held_out / length)
    )
    rows = np.vstack([sample(chain, key, length) for key in keys])
    rows = rows[np.linspace(0, len(rows) - 1, held_out).round().astype(int)]
    return DrawnAhead(chain, *_frequencies(rows), length)


def replayed(chain: Any, length: int, recorded: int) -> DrawnAhead:
    """Each run is a random stretch of one long record, so that all chains share one program."""
    rows = np.asarray(sample(chain, jax.random.key(0, impl="threefry2x32"), recorded))
    return DrawnAhead(Recorded(rows, first=None), *_frequencies(rows), length)


def _frequencies(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = np.packbits(rows > 0, axis=1)
    _, first, counts = np.unique(names, axis=0, return_index=True, return_counts=True)
    spare = 2 ** (len(first) - 1).bit_length() - len(first)  # so that networks share one program
    return rows[np.pad(first, (0, spare))], np.pad(counts / len(rows), (0, spare))


def tuned_runs(config: Config) -> dict[str, dict[str, xr.Dataset]]:
    """Run a config's search, and return the held-out runs by network and method."""
    with warnings.catch_warnings():  # the tables show each chosen constant
        warnings.filterwarnings("ignore", ".*on the edge of the values tried", DepjaxWarning)
        methods = analysis.by_method(config.run(progress=True))
    networks = next(iter(methods.values()))["network"].values
    return {
        str(network): {label: runs.sel(network=network) for label, runs in methods.items()}
        for network in networks
    }


def plot_errors(methods: dict[str, xr.Dataset], by_time: Axes, by_samples: Axes) -> None:
    """One network's error against the mean elapsed time and against samples, ±1 sd."""
    for label, runs in methods.items():
        milliseconds = 1000 * runs["seconds"].mean("seed").values
        plots.plot_band(runs["error"], by_time, label=label, band="sd", x=milliseconds, note=False)
        plots.plot_band(runs["error"], by_samples, label=label, band="sd", note=False)
    for ax, label in [(by_time, "elapsed time (ms)"), (by_samples, "subgraphs")]:
        ax.set(xlabel=label, xscale="linear", yscale="linear", xlim=(0, 1.02 * ax.dataLim.xmax))
