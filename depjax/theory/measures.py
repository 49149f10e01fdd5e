"""The measures and output rules that `depjax.theory` exports.

They are defined in lower layers, because the loop needs them and the rest of this package needs
the loop.
"""

from depjax.base.measures import Maximize as Maximize
from depjax.measures.agents import Disagreement as Disagreement
from depjax.measures.confidence import BatchMeans as BatchMeans
from depjax.measures.confidence import RandomScaling as RandomScaling
from depjax.measures.errors import Distance as Distance
from depjax.measures.errors import ObjectiveGap as ObjectiveGap
from depjax.measures.moreau import MoreauGradient as MoreauGradient
from depjax.measures.moreau import proximal_point as proximal_point
from depjax.measures.outputs import BestCheckpoint as BestCheckpoint
from depjax.measures.outputs import Extrapolated as Extrapolated
from depjax.measures.outputs import PostProcessed as PostProcessed
from depjax.measures.outputs import RandomIterate as RandomIterate
from depjax.measures.outputs import SampledIterate as SampledIterate
from depjax.measures.stationarity import GradientMapping as GradientMapping
from depjax.measures.stationarity import Objective as Objective
from depjax.measures.stationarity import Parameters as Parameters
from depjax.measures.stationarity import StationarityGap as StationarityGap
