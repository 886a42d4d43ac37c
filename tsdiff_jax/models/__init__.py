"""The models: frozen configurations with pure methods."""

from tsdiff_jax.models.contract import (
    ClassifyingModel,
    ClosedForm,
    Descent,
    DiffusionModel,
    Footprint,
    ForecastOnly,
    Model,
    Params,
    SamplingModel,
    Stage,
    footprint_of,
    stages_of,
)
from tsdiff_jax.models.csdi.checkpoint import import_csdi
from tsdiff_jax.models.csdi.model import CSDI
from tsdiff_jax.models.dhs.model import DHS, DHSClassifier
from tsdiff_jax.models.dhs.state import HiddenState
from tsdiff_jax.models.drawing import sample_paths, sample_sharded
from tsdiff_jax.models.echo import Echo
from tsdiff_jax.models.exporting import export_sampler
from tsdiff_jax.models.first_stage import FirstStage, Guess, Interpolation, Standardiser
from tsdiff_jax.models.gpd.model import GPD
from tsdiff_jax.models.gpd.predictors import STGCN, STID, GraphWaveNet
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.likelihood import log_likelihood
from tsdiff_jax.models.naomi.model import NAOMI
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision, precision_for, precision_of, with_precision
from tsdiff_jax.models.residual.copula import Copula
from tsdiff_jax.models.residual.forecast_stage import LearnedForecast
from tsdiff_jax.models.residual.forecaster import ResidualForecaster
from tsdiff_jax.models.residual.gaussian_stage import GaussianConditional
from tsdiff_jax.models.residual.generator import ResidualGenerator
from tsdiff_jax.models.residual.model import Residual
from tsdiff_jax.models.residual.refinement import RefinedConditional
from tsdiff_jax.models.sssd.model import SSSD
from tsdiff_jax.models.timegrad.horizon import TimeGradHorizon
from tsdiff_jax.models.timegrad.model import TimeGrad
from tsdiff_jax.models.whole_window import WholeWindowDiffusion

__all__ = [
    "CSDI",
    "DHS",
    "GPD",
    "NAOMI",
    "SSSD",
    "STGCN",
    "STID",
    "ClassifyingModel",
    "ClosedForm",
    "Copula",
    "DHSClassifier",
    "Descent",
    "DiffusionModel",
    "Echo",
    "FirstStage",
    "Footprint",
    "ForecastOnly",
    "GaussianConditional",
    "GraphWaveNet",
    "Guess",
    "HiddenState",
    "Interpolation",
    "LearnedForecast",
    "MixedPrecision",
    "Model",
    "Params",
    "RefinedConditional",
    "Residual",
    "ResidualForecaster",
    "ResidualGenerator",
    "SamplingModel",
    "Stage",
    "Standardiser",
    "TimeGrad",
    "TimeGradHorizon",
    "WholeWindowDiffusion",
    "covariate_features",
    "export_sampler",
    "footprint_of",
    "import_csdi",
    "in_own_precision",
    "log_likelihood",
    "precision_for",
    "precision_of",
    "sample_paths",
    "sample_sharded",
    "stages_of",
    "with_precision",
]
