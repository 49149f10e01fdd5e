"""The protocol for comparing methods: tuning, intervals, rates and tables."""

from depjax.analysis.comparison import check_budget, compare
from depjax.analysis.errors import bias_variance, coverage
from depjax.analysis.exponents import sample_exponent
from depjax.analysis.families import percentiles
from depjax.analysis.intervals import mean_interval
from depjax.analysis.rates import fit_rate, samples_to_reach
from depjax.analysis.reporting import report
from depjax.analysis.results import by_method
from depjax.analysis.table import Table, format_estimate
from depjax.analysis.tuning import tune

__all__ = [
    "Table",
    "bias_variance",
    "by_method",
    "check_budget",
    "compare",
    "coverage",
    "fit_rate",
    "format_estimate",
    "mean_interval",
    "percentiles",
    "report",
    "sample_exponent",
    "samples_to_reach",
    "tune",
]
