"""The small real tables and graphs that scikit-learn and NetworkX install with themselves."""

from collections.abc import Collection
from typing import overload

import numpy as np
import numpy.typing as npt

from depjax.base.checks import flag, real, suggest
from depjax.io.readers import read_graph
from depjax.streams import Graph

_TABLES = "breast_cancer", "diabetes", "digits", "iris", "wine"
_GRAPHS = "davis_southern_women", "florentine_families", "karate_club", "les_miserables"


@overload
def bundled_table(
    name: str, part: None = None, standardize: bool = False, positive: npt.ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]: ...


@overload
def bundled_table(
    name: str, part: str, standardize: bool = False, positive: npt.ArrayLike | None = None
) -> np.ndarray: ...


def bundled_table(
    name: str,
    part: str | None = None,
    standardize: bool = False,
    positive: npt.ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
    """Load a data set that ships with scikit-learn, as (features, labels) in float64.

    Args:
        name: "breast_cancer" (569 × 30, two labels), "digits" (1,797 × 64, ten), "iris" (150 × 4,
            three), "wine" (178 × 13, three) or "diabetes" (442 × 10, a real response).
        part: "features" or "labels", for that array alone, as a config needs it.
        standardize: Give each column of the features mean 0 and, unless it is constant, variance 1.
        positive: A label or a list of labels. These labels become 1, and all others become 0.

    Examples:
        >>> from depjax.io import bundled_table
        >>> features, labels = bundled_table("iris", standardize=True, positive=2)
        >>> features.shape, int(labels.sum())
        ((150, 4), 50)
    """
    import sklearn.datasets
    from sklearn.preprocessing import scale

    load = getattr(sklearn.datasets, f"load_{_known('table', name, _TABLES)}")
    features, labels = load(return_X_y=True)
    if flag("standardize", standardize):
        features = scale(features)
    if positive is not None:
        chosen = real("positive", positive, array=True)
        if len(absent := np.setdiff1d(chosen, labels)):
            raise ValueError(f"positive holds {absent[0]:g}, which is not a label of {name}")
        labels = np.isin(labels, chosen)
    parts = {"features": features, "labels": labels.astype(np.float64)}
    if part is None:
        return parts["features"], parts["labels"]
    return parts[_known("part", part, parts)]


def bundled_graph(name: str) -> Graph:
    """Load a social network that ships with NetworkX, without its weights.

    Args:
        name: "karate_club" (34 nodes), "les_miserables" (77), "florentine_families" (15) or
            "davis_southern_women" (32, bipartite). Each is connected.

    Examples:
        >>> from depjax.io import bundled_graph
        >>> bundled_graph("karate_club")
        Graph(34 nodes, 78 edges)
    """
    import networkx as nx

    network = getattr(nx, f"{_known('graph', name, _GRAPHS)}_graph")()
    nx.set_edge_attributes(network, 1, "weight")
    return read_graph(network)


def _known(kind: str, name: object, names: Collection[str]) -> str:
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"unknown {kind} {name!r:.60}{suggest(str(name), names)}")
    return name
