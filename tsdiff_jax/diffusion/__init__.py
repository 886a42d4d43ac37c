"""Schedules, grids, parameterisations and step rules, and the one scan that joins them."""

from tsdiff_jax.diffusion.flow import ProbabilityFlow, log_density
from tsdiff_jax.diffusion.grids import Grid, LogSNRGrid, UniformGrid
from tsdiff_jax.diffusion.guidance import classifier_free, condition_on, favour, keep_observed
from tsdiff_jax.diffusion.losses import L1, MSE, Huber, MinSNRWeighting, NoiseWeighting, masked_mean
from tsdiff_jax.diffusion.parameterisations import (
    Parameterisation,
    PredictClean,
    PredictNoise,
    PredictScore,
    PredictVelocity,
)
from tsdiff_jax.diffusion.process import Network, Process
from tsdiff_jax.diffusion.reverse import Denoiser, Estimate, MixedKey, sample
from tsdiff_jax.diffusion.samplers import DDIM, DDPM, DPMSolver, Leap, Sampler, StepRule, StepWeights
from tsdiff_jax.diffusion.schedules import (
    CosineSchedule,
    Level,
    LinearSchedule,
    QuadraticSchedule,
    Schedule,
    VarianceExplodingSchedule,
)

__all__ = [
    "DDIM",
    "DDPM",
    "L1",
    "MSE",
    "CosineSchedule",
    "DPMSolver",
    "Denoiser",
    "Estimate",
    "Grid",
    "Huber",
    "Leap",
    "Level",
    "LinearSchedule",
    "LogSNRGrid",
    "MinSNRWeighting",
    "MixedKey",
    "Network",
    "NoiseWeighting",
    "Parameterisation",
    "PredictClean",
    "PredictNoise",
    "PredictScore",
    "PredictVelocity",
    "ProbabilityFlow",
    "Process",
    "QuadraticSchedule",
    "Sampler",
    "Schedule",
    "StepRule",
    "StepWeights",
    "UniformGrid",
    "VarianceExplodingSchedule",
    "classifier_free",
    "condition_on",
    "favour",
    "keep_observed",
    "log_density",
    "masked_mean",
    "sample",
]
