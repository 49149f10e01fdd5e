"""Learning a dictionary in one call."""

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from depjax.base.axis import find_axes
from depjax.base.checks import flag, integer, real
from depjax.learn.dictionary import Dictionary
from depjax.learn.settings import Settings, choose_settings
from depjax.learn.sources import (
    HOLDOUT,
    Source,
    by_feature,
    chain_name,
    motif_chain,
    open_feed,
    warn_if_blank,
)
from depjax.learn.training import begin
from depjax.streams import Graph, MotifChain


def fit(
    source: Source,
    rank: int | None = None,
    *,
    k: int | None = None,
    samples: int | None = None,
    loss: str = "squared",
    l1: float | None = None,
    l2: float = 0.0,
    nonnegative: bool | None = None,
    nonnegative_codes: bool | None = None,
    threshold: float | None = None,
    offset: float | None = None,
    method: str = "adagrad",
    learning_rate: float | None = None,
    batch_size: int = 128,
    init: npt.ArrayLike | None = None,
    holdout: int = HOLDOUT,
    seed: int = 0,
    progress: bool | None = None,
) -> Dictionary:
    """Learn a dictionary from a network, a stream or a matrix.

    The atoms θ minimise the mean, over the samples x, of the loss in equation (22):

        min over h of d(x, θh) + l2·‖h‖² + l1·‖h‖₁.

    Training takes the gradient steps of equation (23), with four additions that make it faster. It
    starts from rows of the data, finds each batch's codes only roughly, replaces atoms that fall
    out of use, and returns a mean of the late iterates. For the paper's algorithms without these
    additions, sweep a `DictionaryLearning` problem.

    Args:
        source: A `Graph`; a stream of vectors; a matrix with one sample a row, which may be
            memory-mapped or sparse; or an iterable of such matrices, which is read once. The
            dictionary keeps a DataFrame's column names, and matches later tables by them.
        rank: The number of atoms, at most 2,048. By default 25, or half the features if fewer.
        k: For a graph, the number of nodes in a patch of its `PivotChain`. By default 20.
        samples: How many rows to train on. By default 102,400, or all of a longer matrix or of an
            iterable. A matrix is reshuffled and reused as often as that takes.
        loss: "squared", "huber" or "kl"; see `DictionaryLearning`.
        l1: The weight of sparsity, twice the λ of SPAMS and scikit-learn. By default k/10 for a
            network, 0 for "kl", and otherwise 4% of the rows' spread, which is their root mean
            square distance from the line through their mean.
        l2: The weight of ‖h‖².
        nonnegative: Whether the atoms are nonnegative. By default they are if the data is.
        nonnegative_codes: Whether the codes are nonnegative. By default they are if the atoms are.
        threshold: Where "huber" turns linear. By default an entry's median deviation.
        offset: What "kl" adds to both of its arguments. By default 1% of a typical entry.
        method: "adagrad" (Algorithm 2), "sgd" (Algorithm 1), "heavy_ball" (Algorithm 3, with
            β = ½) or "smm".
        learning_rate: For "adagrad", the constant α. Its default is 2·√rank times the ratio of the
            rows' spread to their norm. For "sgd" and "heavy_ball", the constant c in the steps
            c/√t, which apply to rows scaled to a norm of about 1. Its default is the rank. "smm"
            has no learning rate.
        batch_size: The rows of one step. A batch, like the atoms, may hold up to 2²⁶ numbers.
        init: Starting atoms, of shape (features, rank).
        holdout: The most rows to keep from training for the learning curve. A matrix gives up a
            tenth at most, and none if it has under 50 rows. With 0 there is no curve.
        seed: Decides the shuffling, the sampling and the start.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.

    Examples:
        >>> from depjax.learn import fit
        >>> dictionary = fit([[3.0, 4.0], [6.0, 8.0]], rank=1)
        >>> print(dictionary.atoms.round(3).T)
        [[0.6 0.8]]
    """
    given = {
        "rank": rank,
        "loss": loss,
        "l1": l1,
        "l2": l2,
        "nonnegative": None if nonnegative is None else flag("nonnegative", nonnegative),
        "nonnegative_codes": (
            None if nonnegative_codes is None else flag("nonnegative_codes", nonnegative_codes)
        ),
        "threshold": threshold,
        "offset": offset,
        "method": method,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
        "seed": (seed := integer("seed", seed, at_least=0)),
    }
    if axes := find_axes([given, k, samples]):
        raise ValueError(f"fit learns one dictionary; for the axes {list(axes)}, use a sweep")
    for name, applies, owner in [
        ("threshold", loss == "huber", "loss='huber'"),
        ("offset", loss == "kl", "loss='kl'"),
        ("learning_rate", method != "smm", "the gradient methods"),
    ]:
        if given[name] is not None and not applies:
            raise ValueError(f"{name} applies only to {owner}")
    samples = None if samples is None else integer("samples", samples, at_least=0)

    if isinstance(source, Graph):
        source = motif_chain(source, k, "pivot", paths=False)
    if isinstance(source, MotifChain):
        given |= {"chain": chain_name(source), "paths": source.paths}
    feed = open_feed(source, integer("holdout", holdout, at_least=0), seed)
    given["columns"] = feed.columns
    if init is not None:
        init = real("init", by_feature("init", init, feed.columns, axis=0), array=True)
        given["rank"] = np.shape(init)[-1] if rank is None and np.ndim(init) else rank
    if k is not None and k != feed.k:
        raise ValueError("k applies only to a Graph; a motif chain has its own")
    if nonnegative is None:
        given["nonnegative"] = loss == "kl" or not feed.has_negative()
    rng = np.random.default_rng([seed, 1])
    rows = feed.preview(rng)
    if samples != 0:
        warn_if_blank(feed, rows)
    settings = choose_settings(rows, feed.k, **given)
    if init is None:
        init = _first_atoms(rows, settings, rng)
    elif np.shape(init) != (shape := (settings.features, settings.rank)):
        raise ValueError(
            f"init must have the shape (features, rank) = {shape}; got {np.shape(init)}"
        )
    atoms = np.asarray(init, jnp.result_type(float))
    state = begin(settings.problem, settings.optimizer, atoms)
    return Dictionary(settings, state)._consume(feed, samples, progress)


def _first_atoms(rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """Rows of the data, each drawn in proportion to its distance from those before (k-means++).

    Random atoms fill up when the rows run out of new directions.
    """
    shape = (settings.rank, settings.features)
    atoms = rng.random(shape) if settings.nonnegative else rng.standard_normal(shape)
    rows = np.asarray(rows / settings.scale, np.float32)
    rows = np.maximum(rows, 0) if settings.nonnegative else rows
    norms = np.linalg.norm(rows, axis=1)
    rows = rows[norms > 0] / norms[norms > 0, None]
    distances = np.ones(len(rows))
    for index in range(settings.rank):
        if not distances.any():
            break
        atoms[index] = row = rows[np.argmax(distances / rng.exponential(size=len(rows)))]
        cosines = rows @ row if settings.nonnegative_codes else np.abs(rows @ row)
        distances = np.minimum(distances, np.where(cosines < 1 - 1e-6, 1 - cosines, 0))
    return (atoms / np.linalg.norm(atoms, axis=1, keepdims=True)).T
