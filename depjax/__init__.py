"""Constrained nonconvex stochastic optimization with dependent data.

Names load on first use, so that `import depjax` and `depjax --help` do not start JAX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "base": ["Axis"],
    "prox": [
        "Ball",
        "Box",
        "L1",
        "L1Ball",
        "NonNegative",
        "NonNegativeBall",
        "PerColumn",
        "Simplex",
    ],
    "optim": ["InverseSqrt", "adagrad_norm", "heavy_ball", "proximal", "sgd"],
    "streams": [
        "Batched",
        "GlauberChain",
        "Graph",
        "IID",
        "MarkovChain",
        "PivotChain",
        "Refresh",
        "sample",
    ],
    "problems": ["Problem", "QuarticBox"],
    "methods": ["Gradient"],
    "theory": ["GradientMapping", "MoreauGradient", "Objective", "RandomIterate"],
    "sweeps": ["load_result", "sweep"],
    "io": ["read_graph", "read_libsvm", "read_matrix"],
}
_HOMES = {name: package for package, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = (*_EXPORTS, "analysis", "config", "plots", "learn", "testing")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"depjax.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"depjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'depjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
