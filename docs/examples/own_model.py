"""A whole diffusion model: a small network on each step and its neighbours, over straight lines."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp

from tsdiff_jax import diffusion, models, series, training


class Mixer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, noisy: jax.Array, side: jax.Array, level: diffusion.Level) -> jax.Array:
        x = nn.Dense(self.width)(jnp.hstack([noisy, side])) + nn.Dense(self.width)(jnp.array(level[:2]))
        for dilation in (1, 3):
            x += nn.gelu(nn.Conv(self.width, 3, kernel_dilation=dilation)(x) + nn.Dense(self.width)(x.mean(axis=0)))
        # At zero it is exact for standard normal data, so the untrained model is already sound.
        return nn.Dense(noisy.shape[1], kernel_init=nn.initializers.zeros)(x)


@dataclass(frozen=True)
class MixerDiffusion(models.WholeWindowDiffusion):
    width: int = 48
    first_stage: models.FirstStage | None = models.Interpolation()  # noqa: RUF009, as it is frozen
    process: diffusion.Process = diffusion.Process()

    jobs = ("forecast", "impute")  # those for which `recipe` sizes it

    @classmethod
    def recipe(cls, data: models.DataStats) -> models.Recipe:
        model, length = cls(width=max(48, 2 * data.channels)), data.window(max(2 * data.cycle, 32))
        return models.Recipe(model, length, training.Settings(train_steps=data.updates(most=1000)))

    def init(self, key: jax.Array, window: series.Window) -> models.Params:
        params = self.init_first_stage(key, window)
        side, level = _side(window, self.guess(params, window)), self.process.schedule.level(0)
        return params | {"network": Mixer(self.width).init(key, window.shown, side, level)["params"]}

    def network(self, params: models.Params, window: series.Window, guess: models.Standardiser) -> diffusion.Network:
        side = _side(window, guess)  # worked out once, and shared by all paths and levels

        def predict(noisy: jax.Array, level: diffusion.Level) -> jax.Array:
            hidden = jnp.where(window.observed, 0, noisy)
            return Mixer(self.width).apply({"params": params["network"]}, hidden, side, level)

        return predict


def _side(window: series.Window, guess: models.Standardiser) -> jax.Array:
    features = guess.features.reshape(len(window.values), -1)
    return jnp.hstack([window.shown, window.observed, features, models.covariate_features(window)])
