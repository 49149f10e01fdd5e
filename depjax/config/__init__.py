"""From a TOML file to the components of a sweep."""

from typing import TYPE_CHECKING

from depjax.base.imports import exports_on_demand

if TYPE_CHECKING:
    from depjax.config.experiment import Config, load_config
else:
    __getattr__, __dir__ = exports_on_demand(__name__)

__all__ = ["Config", "load_config"]
