"""Schedules, grids, parameterisations and step rules, and the one scan that joins them."""

from tsdiff_jax.diffusion.continuous import ContinuousSchedule, EDMSchedule, FlowSchedule, VESchedule, VPSchedule
from tsdiff_jax.diffusion.correctors import Heun, PredictorCorrector
from tsdiff_jax.diffusion.flow import ProbabilityFlow, log_density
from tsdiff_jax.diffusion.grids import Grid, LogSNRGrid, UniformGrid
from tsdiff_jax.diffusion.guidance import classifier_free, condition_on, favour, keep_observed
from tsdiff_jax.diffusion.losses import L1, MSE, Huber, MinSNRWeighting, NoiseWeighting, masked_mean
from tsdiff_jax.diffusion.noise import MixedKey, normal
from tsdiff_jax.diffusion.parameterisations import (
    Parameterisation,
    PredictClean,
    PredictEDM,
    PredictFlow,
    PredictNoise,
    PredictScore,
    PredictVelocity,
)
from tsdiff_jax.diffusion.process import Network, Process
from tsdiff_jax.diffusion.reverse import sample
from tsdiff_jax.diffusion.samplers import DDIM, DDPM, DPMSolver, Guidance, Leap, Sampler, State, StepRule, StepWeights
from tsdiff_jax.diffusion.schedules import (
    CosineSchedule,
    Denoiser,
    Estimate,
    Level,
    LinearSchedule,
    QuadraticSchedule,
    Schedule,
    VarianceExplodingSchedule,
)
from tsdiff_jax.diffusion.smc import Particles, sample_smc

__all__ = [
    "DDIM",
    "DDPM",
    "L1",
    "MSE",
    "ContinuousSchedule",
    "CosineSchedule",
    "DPMSolver",
    "Denoiser",
    "EDMSchedule",
    "Estimate",
    "FlowSchedule",
    "Grid",
    "Guidance",
    "Heun",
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
    "Particles",
    "PredictClean",
    "PredictEDM",
    "PredictFlow",
    "PredictNoise",
    "PredictScore",
    "PredictVelocity",
    "PredictorCorrector",
    "ProbabilityFlow",
    "Process",
    "QuadraticSchedule",
    "Sampler",
    "Schedule",
    "State",
    "StepRule",
    "StepWeights",
    "UniformGrid",
    "VESchedule",
    "VPSchedule",
    "VarianceExplodingSchedule",
    "classifier_free",
    "condition_on",
    "favour",
    "keep_observed",
    "log_density",
    "masked_mean",
    "normal",
    "sample",
    "sample_smc",
]
