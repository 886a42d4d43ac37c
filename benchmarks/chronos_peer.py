"""The Chronos-2 side of `benchmarks.forecasts`: zero-shot, with all columns of a history forecast jointly."""

import sys

import numpy as np
import torch
from chronos import Chronos2Pipeline

if __name__ == "__main__":
    question = dict(np.load(sys.argv[1]))
    horizon, levels = int(question.pop("horizon")), question.pop("levels").round(2).tolist()
    histories = [torch.tensor(history.T, dtype=torch.float32) for history in question.values()]
    quantiles, _ = Chronos2Pipeline.from_pretrained("amazon/chronos-2").predict_quantiles(histories, horizon, levels)
    np.save(sys.argv[2], torch.stack(quantiles).permute(3, 0, 2, 1).numpy())
