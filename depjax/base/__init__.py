"""The base classes of components, names for annotations, and the placeholders of a sweep."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "AnyArray",
    "Axis",
    "BlockStream",
    "DepjaxWarning",
    "Horizon",
    "Key",
    "Law",
    "Measure",
    "Method",
    "Params",
    "Reading",
    "Regularizer",
    "Sample",
    "Scalar",
    "ScalarLike",
    "Set",
    "State",
    "Stream",
]
