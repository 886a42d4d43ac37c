"""Chronos-2 and Chronos-3 as a base, through Amazon's `chronos-forecasting` package."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tsdiff_jax.bases.calling import History
from tsdiff_jax.errors import InputError

_INSTALL = "Chronos needs Amazon's package and PyTorch. Install them with: pip install 'tsdiff-jax[chronos]'"


@dataclass(frozen=True)
class Chronos:
    """A pretrained model that is loaded on first use, on a GPU if PyTorch has one.

    Args:
        name: one on the Hugging Face Hub, such as "amazon/chronos-2", or a folder.
        revision: a commit on the Hub, or the checksum of a folder's weights. By default, the latest.
    """

    name: str
    revision: str | None = None

    def pinned(self) -> "Chronos":
        """Return the model with its exact revision, which a saved forecaster records."""
        _package()
        if (folder := Path(self.name).expanduser()).is_dir():
            checksum = _checksum(folder)
            if self.revision not in (None, checksum):
                raise InputError(
                    f"The weights in {folder} are not those that this forecaster was fitted on. Fit it again."
                )
            return Chronos(str(folder.resolve()), checksum)
        from huggingface_hub import hf_hub_download

        try:
            return Chronos(
                self.name, Path(hf_hub_download(self.name, "config.json", revision=self.revision)).parent.name
            )
        except (OSError, ValueError) as error:
            raise _unavailable(self.name, error) from error

    def __call__(self, histories: Sequence[History], horizon: int) -> dict[float, np.ndarray]:
        """Forecast all channels of each history jointly, with its known and past covariates."""
        pipeline, inputs = _load(self), [_as_input(history) for history in histories]
        # By default Chronos-3 lets a batch's series see each other, and a later origin holds an earlier one's truth.
        options = {"quantile_levels": list(pipeline.quantiles), "cross_learning": False}
        quantiles = np.stack(
            [one.float().cpu().numpy() for one in pipeline.predict_quantiles(inputs, horizon, **options)[0]]
        )
        return dict(zip(pipeline.quantiles, quantiles.transpose(3, 0, 2, 1), strict=True))


def _as_input(history: History) -> dict[str, Any]:
    known = {f"known {number}": column for number, column in enumerate(history.known.T)}
    past, steps = {f"past {number}": column for number, column in enumerate(history.past.T)}, len(history.values)
    return {
        "target": history.values.T,
        "past_covariates": past | {name: column[:steps] for name, column in known.items()},
        "future_covariates": {name: column[steps:] for name, column in known.items()},
    }


def _package() -> Any:
    try:
        import chronos
    except ImportError as error:
        raise InputError(_INSTALL) from error
    return chronos


@functools.lru_cache(maxsize=1)
def _load(model: Chronos) -> Any:
    chronos, pinned = _package(), model.pinned()
    import torch

    options = {} if Path(pinned.name).is_dir() else {"revision": pinned.revision}
    try:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        pipeline = chronos.BaseChronosPipeline.from_pretrained(pinned.name, device_map=device, **options)
    except (OSError, ValueError) as error:
        raise _unavailable(model.name, error) from error
    if not isinstance(pipeline, chronos.Chronos2Pipeline | chronos.Chronos3Pipeline):
        raise InputError(
            f"{model.name!r} is not Chronos-2 or Chronos-3. Wrap it in a function, and pass that as the base."
        )
    return pipeline


def _checksum(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _unavailable(name: str, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0]
    return InputError(
        f"The base {name!r} is no folder with a Chronos model, and could not be downloaded ({reason}). Check the name, "
        "such as amazon/chronos-2. Offline, download the model elsewhere and give its folder as the base."
    )
