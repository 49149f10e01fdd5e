"""Sources of dependent samples."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "IID",
    "AutoRegressive",
    "Batched",
    "GlauberChain",
    "Graph",
    "Indexed",
    "KernelChain",
    "MarkovChain",
    "MetropolisWalk",
    "MotifChain",
    "NonBacktrackingWalk",
    "Parallel",
    "PivotChain",
    "RandomWalk",
    "Recorded",
    "Reference",
    "Refresh",
    "ScaleMixture",
    "SelfRepellentWalk",
    "Shuffle",
    "SlowingChain",
    "SparseRows",
    "Spread",
    "StateDependentChain",
    "VectorAutoRegressive",
    "sample",
]
