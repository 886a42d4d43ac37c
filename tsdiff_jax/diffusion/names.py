"""The samplers that tasks and commands take by name."""

from collections.abc import Callable

from tsdiff_jax.diffusion.correctors import Heun, PredictorCorrector
from tsdiff_jax.diffusion.flow import ProbabilityFlow
from tsdiff_jax.diffusion.samplers import DDIM, DDPM, DPMSolver, Sampler
from tsdiff_jax.errors import InputError

SAMPLERS: dict[str, Callable[[int | None], Sampler]] = {
    "dpm": DPMSolver,
    "dpm-sde": lambda steps: DPMSolver(steps or 12, stochastic=True),
    "ddim": DDIM,
    "ddpm": DDPM,
    "heun": Heun,
    "pc": PredictorCorrector,
    "flow": ProbabilityFlow,
}


def find_sampler(sampler: str | Sampler | None, steps: int | None) -> Sampler | None:
    """Return the sampler that the options `sampler` and `sampling_steps` ask for, or None for the model's own."""
    if isinstance(sampler, Sampler):
        if steps is not None:
            raise InputError("Give sampling_steps with a sampler's name only. A sampler object has num_steps.")
        return sampler
    if sampler is None and steps is None:
        return None
    if (name := str(sampler or "dpm").lower()) not in SAMPLERS:
        raise InputError(f"The sampler {sampler!r} is not known. Choose from {', '.join(SAMPLERS)}.")
    return SAMPLERS[name](steps)
