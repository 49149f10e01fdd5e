"""Measures of stationarity, output rules, mixing tools and the paper's bounds."""

from typing import TYPE_CHECKING

from depjax.base.imports import exports_on_demand

if TYPE_CHECKING:
    from depjax.base.measures import Maximize
    from depjax.measures.confidence import BatchMeans, RandomScaling
    from depjax.measures.errors import Distance, ObjectiveGap
    from depjax.measures.outputs import (
        BestCheckpoint,
        Extrapolated,
        PostProcessed,
        RandomIterate,
        SampledIterate,
    )
    from depjax.measures.stationarity import (
        GradientMapping,
        MoreauGradient,
        Objective,
        Parameters,
        StationarityGap,
        proximal_point,
    )
    from depjax.theory.autocorrelation import AutocorrelationTime, autocorrelation_time
    from depjax.theory.bias import gradient_bias, key_lemma_bias
    from depjax.theory.bounds import (
        adagrad_order,
        best_lags,
        heavy_ball_order,
        sgd_bound,
        state_dependent_bound,
    )
    from depjax.theory.constants import Constants
    from depjax.theory.mixing import Diagnosis, diagnose, required_lag, spectral_gap
    from depjax.theory.moments import exact_moments
    from depjax.theory.poisson import poisson_constants, poisson_solution
    from depjax.theory.prediction import Prediction, predict
else:
    __getattr__, __dir__ = exports_on_demand(__name__)

__all__ = [
    "AutocorrelationTime",
    "BatchMeans",
    "BestCheckpoint",
    "Constants",
    "Diagnosis",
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
