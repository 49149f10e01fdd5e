"""Reading graphs, matrices and data sets."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "bundled_graph",
    "bundled_table",
    "facebook100",
    "read_data",
    "read_graph",
    "read_libsvm",
    "read_matrix",
    "sliding_windows",
]
