"""The protocols that components follow, and the placeholders that a sweep fills in."""

from typing import TYPE_CHECKING

from depjax.base.imports import exports_on_demand

if TYPE_CHECKING:
    from depjax.base.axis import Axis, Horizon
    from depjax.base.checks import DepjaxWarning
    from depjax.base.measures import Measure, Reading
    from depjax.base.protocols import BlockStream, Law, Method, Regularizer, Set, Stream
else:
    __getattr__, __dir__ = exports_on_demand(__name__)

__all__ = [
    "Axis",
    "BlockStream",
    "DepjaxWarning",
    "Horizon",
    "Law",
    "Measure",
    "Method",
    "Reading",
    "Regularizer",
    "Set",
    "Stream",
]
