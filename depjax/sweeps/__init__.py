"""Running methods over a grid of seeds and axis values."""

from typing import TYPE_CHECKING

from depjax.base.imports import exports_on_demand

if TYPE_CHECKING:
    from depjax.sweeps.api import dry_run, sweep
    from depjax.sweeps.saved.loading import load_result
else:
    __getattr__, __dir__ = exports_on_demand(__name__)

__all__ = ["dry_run", "load_result", "sweep"]
