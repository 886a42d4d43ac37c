"""The models: frozen configurations with pure methods, and the protocols that they keep."""

from tsdiff_jax.models.csdi.checkpoint import import_csdi
from tsdiff_jax.models.csdi.model import CSDI
from tsdiff_jax.models.dhs.classifier import DHSClassifier
from tsdiff_jax.models.dhs.model import DHS
from tsdiff_jax.models.dhs.state import HiddenState
from tsdiff_jax.models.exporting import export_sampler
from tsdiff_jax.models.first_stages.base import FirstStage, LocationScale, Standardiser
from tsdiff_jax.models.first_stages.copula import Copula
from tsdiff_jax.models.first_stages.echo import Echo
from tsdiff_jax.models.first_stages.forecast.stage import LearnedForecast
from tsdiff_jax.models.first_stages.gaussian.conditional import GaussianConditional
from tsdiff_jax.models.first_stages.gaussian.groups import GroupedConditional
from tsdiff_jax.models.first_stages.gaussian.refinement import RefinedConditional
from tsdiff_jax.models.first_stages.interpolation import Interpolation
from tsdiff_jax.models.gpd.model import GPD
from tsdiff_jax.models.gpd.predictors import STGCN, STID, GraphWaveNet
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.likelihood import log_likelihood
from tsdiff_jax.models.naomi.model import NAOMI
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision, precision_for, with_precision
from tsdiff_jax.models.protocols import (
    ChainableModel,
    ClassifyingModel,
    ContinuousTimeModel,
    DiffusionModel,
    Footprint,
    ForecastOnly,
    GenerateOnly,
    HasFootprint,
    InvertibleModel,
    Model,
    Params,
    PointModel,
    SamplingModel,
    SharesNoise,
    TakesEffects,
    footprint_of,
)
from tsdiff_jax.models.recipes import DataStats, Recipe, SelfSizing
from tsdiff_jax.models.registry import register
from tsdiff_jax.models.residual.blended import BlendedForecaster
from tsdiff_jax.models.residual.forecaster import ResidualForecaster
from tsdiff_jax.models.residual.generator import ResidualGenerator
from tsdiff_jax.models.residual.model import Residual
from tsdiff_jax.models.sampling import sample_paths, sample_sharded
from tsdiff_jax.models.sssd.model import SSSD, DiffWave
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage, StagedModel, stages_of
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
    "BlendedForecaster",
    "ChainableModel",
    "ClassifyingModel",
    "ClosedFormStage",
    "ContinuousTimeModel",
    "Copula",
    "DHSClassifier",
    "DataStats",
    "DiffWave",
    "DiffusionModel",
    "Echo",
    "FirstStage",
    "Footprint",
    "ForecastOnly",
    "GaussianConditional",
    "GenerateOnly",
    "GradientStage",
    "GraphWaveNet",
    "GroupedConditional",
    "HasFootprint",
    "HiddenState",
    "Interpolation",
    "InvertibleModel",
    "LearnedForecast",
    "LocationScale",
    "MixedPrecision",
    "Model",
    "Params",
    "PointModel",
    "Recipe",
    "RefinedConditional",
    "Residual",
    "ResidualForecaster",
    "ResidualGenerator",
    "SamplingModel",
    "SelfSizing",
    "SharesNoise",
    "Stage",
    "StagedModel",
    "Standardiser",
    "TakesEffects",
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
    "register",
    "sample_paths",
    "sample_sharded",
    "stages_of",
    "with_precision",
]
