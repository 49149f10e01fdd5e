"""Problems: your own, and benchmarks whose constants are known."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "TDC",
    "AverageReward",
    "CodingResidual",
    "Composite",
    "DictionaryLearning",
    "LinearApproximation",
    "LogisticRegression",
    "Moves",
    "NormalizedError",
    "PhaseRetrieval",
    "PolicyEvaluation",
    "PolicyOptimization",
    "Problem",
    "QuarticBox",
    "RobustRegression",
    "SoftMinimum",
    "StreamingPCA",
    "TokenWalk",
    "baird_counterexample",
    "boyan_chain",
    "garnet",
    "sutton_walk",
]
