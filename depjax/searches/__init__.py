"""Finding each method's constants with a short series of sweeps."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = ["search"]
