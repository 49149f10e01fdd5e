"""Measures of stationarity, output rules, mixing tools and the paper's bounds."""

from depjax.base.imports import exports_on_demand

__getattr__, __dir__ = exports_on_demand(__name__, __file__)  # the imports are in __init__.pyi

__all__ = [
    "AutocorrelationTime",
    "BatchMeans",
    "BestCheckpoint",
    "Constants",
    "Diagnosis",
    "Disagreement",
    "Distance",
    "Extrapolated",
    "GradientMapping",
    "Maximize",
    "MoreauGradient",
    "Objective",
    "ObjectiveGap",
    "Parameters",
    "PostProcessed",
    "Prediction",
    "RandomIterate",
    "RandomScaling",
    "SampledIterate",
    "StationarityGap",
    "adagrad_order",
    "autocorrelation_time",
    "best_lags",
    "diagnose",
    "exact_moments",
    "gradient_bias",
    "heavy_ball_order",
    "key_lemma_bias",
    "poisson_constants",
    "poisson_solution",
    "predict",
    "proximal_point",
    "required_lag",
    "sgd_bound",
    "spectral_gap",
    "state_dependent_bound",
]
