"""Reading graphs, matrices and data sets."""

from typing import TYPE_CHECKING

from depjax.base.imports import exports_on_demand

if TYPE_CHECKING:
    from depjax.io.bundled import bundled_graph, bundled_table
    from depjax.io.datasets import facebook100
    from depjax.io.matrices import sliding_windows
    from depjax.io.readers import read_data, read_graph, read_libsvm, read_matrix
else:
    __getattr__, __dir__ = exports_on_demand(__name__)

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
