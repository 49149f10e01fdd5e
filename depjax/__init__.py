"""Constrained nonconvex stochastic optimization with dependent data.

Names load on first use, so that `import depjax` and `depjax --help` do not start JAX.
"""

from depjax.base.imports import exports_on_demand

__version__ = "0.1.0"

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "IID",
    "L1",
    "Axis",
    "Ball",
    "Batched",
    "Box",
    "GlauberChain",
    "Gradient",
    "GradientMapping",
    "Graph",
    "InverseSqrt",
    "L1Ball",
    "MarkovChain",
    "MoreauGradient",
    "NonNegative",
    "NonNegativeBall",
    "Objective",
    "PerColumn",
    "PivotChain",
    "Problem",
    "QuarticBox",
    "RandomIterate",
    "Refresh",
    "Simplex",
    "adagrad_norm",
    "heavy_ball",
    "load_result",
    "proximal",
    "read_graph",
    "read_libsvm",
    "read_matrix",
    "sample",
    "search",
    "sgd",
    "sweep",
]
