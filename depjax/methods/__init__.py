"""Algorithms that take one sample a step."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "MCSAG",
    "MLMC",
    "RMISO",
    "SMM",
    "SRMM",
    "Averaged",
    "DataDrop",
    "Gradient",
    "Local",
    "MiniBatch",
    "ProxLinear",
    "RandomizedBatching",
    "Replay",
    "ReverseReplay",
    "Romberg",
]
