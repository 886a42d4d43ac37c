"""NAOMI and SSSD beside their authors' code: the same weights, and then the same training.

It needs the checkouts that NAOMI_SOURCE and SSSD_SOURCE name, and all that they import. Differences are the largest
over all cells, relative to the largest value. For that check SSSD's layers are given our kernels. In training each side
has its own weights, kernels, noise and loop, and the same batches; a curve shows the mean loss in each fifth.
"""

import argparse
import dataclasses
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.common import dataset, print_table
from benchmarks.peers import sssd_network
from benchmarks.trajectories import Steps
from tsdiff_jax import models, nn, series, training
from tsdiff_jax.models.torch_layout import StateDict

WIDTH, LEADS, STEPS = 32, 12, 100


def difference(ours: Any, theirs: Any) -> float:
    pairs = zip(*(jax.tree.leaves(tree) for tree in (ours, theirs)), strict=True)
    return max(float(np.abs(one - other).max() / (np.abs(other).max() + 1e-12)) for one, other in pairs)


def arrays(network: torch.nn.Module, gradients: bool = False) -> StateDict:
    named = network.named_parameters()
    return StateDict(
        {
            name: (one.grad if gradients and one.grad is not None else one * (not gradients)).detach()
            for name, one in named
        }
    )


def curves(
    model: Any,
    network: torch.nn.Module,
    loss: Callable[[Any], torch.Tensor],
    batches: list[Any],
    rate: float,
    seed: int,
) -> dict[str, str]:
    """Train both with plain Adam."""
    settings = training.Settings(
        len(batches), learning_rate=rate, weight_decay=0, clip_norm=np.inf, milestones=(), seed=seed
    )
    losses = {"Ours": training.train(model, batches, None, settings).loss, "Theirs": []}
    optimiser = torch.optim.Adam(network.parameters(), rate)
    for batch in batches:
        optimiser.zero_grad()
        (value := loss(batch)).backward()
        optimiser.step()
        losses["Theirs"].append(value.item())
    return {side: ", ".join(f"{part.mean():.3g}" for part in np.array_split(own, 5)) for side, own in losses.items()}


def stacked(values: np.ndarray, hidden: np.ndarray) -> series.Window:
    return series.Window(values, ~hidden, hidden, np.tile(np.arange(values.shape[1], dtype="f"), (len(values), 1)))


def naomi_weights(state: StateDict, levels: Iterable[int]) -> models.Params:
    def stack(name: str) -> models.Params:
        kernels = [[state[f"{name}.weight_{side}_l{layer}"].T for layer in (0, 1)] for side in ("ih", "hh")]
        biases = [[state[f"{name}.bias_{side}_l{layer}"] for side in ("ih", "hh")] for layer in (0, 1)]
        return {
            "input": kernels[0][0],
            "between": kernels[0][1][None],
            "state": jnp.stack(kernels[1]),
            "biases": jnp.array(biases),
        }

    means = [state.dense(f"networks.{level}.mean") for level in levels]
    heads = state.dense(*(f"networks.{level}.dec.0" for level in levels))
    heads |= {
        "output": jnp.vstack([one["kernel"] for one in means]),
        "offset": jnp.stack([one["bias"] for one in means]),
    }
    return {"forward": stack("gru"), "backward": stack("back_gru"), "heads": heads}


@dataclasses.dataclass(frozen=True)
class TeacherForced(models.NAOMI):
    def stages(self) -> tuple[models.Stage, ...]:
        return super().stages()[1:2]  # a closed-form stage would take the first batches, and shift the rest


def naomi(updates: int, seed: int) -> dict[str, Any]:
    sys.path.insert(0, os.environ["NAOMI_SOURCE"])
    from model import NAOMI

    levels, batch, values = [2**level for level in range(5)], 16, np.float32(series.billiards(4000))
    sizes = {
        "task": "billiard",
        "y_dim": 2,
        "rnn_dim": WIDTH,
        "n_layers": 2,
        "highest": 16,
        "batch": batch,
        "cuda": False,
    }
    network = NAOMI(sizes | {f"dec{level}_dim": WIDTH for level in levels})
    model = TeacherForced.paper(width=WIDTH, head_width=WIDTH, stride=16, stochastic=False, adversary=None)
    hidden = Steps(180, 195).hidden(values)[..., None].repeat(2, axis=2)
    chosen = np.random.default_rng(0).integers(len(values), size=(updates, batch))
    batches = [stacked(values[rows], hidden[rows[:1]].repeat(batch, axis=0)) for rows in chosen]  # they need one mask

    def masked(windows: series.Window) -> torch.Tensor:
        return torch.tensor(np.dstack([windows.observed[..., :1], windows.values * windows.observed])).transpose(0, 1)

    def loss(windows: series.Window) -> torch.Tensor:
        return network(masked(windows), torch.tensor(windows.values).transpose(0, 1))

    first, key = batches[0], jax.random.key(0)
    params = model.init(key, jax.tree.map(lambda leaf: leaf[0], first))

    def our_losses(weights: models.Params) -> tuple[jax.Array, jax.Array]:
        own = params | {"network": weights}
        paths = jax.vmap(model.sample, (None, None, 0))(own, key, first)
        return jax.vmap(model.loss, (None, None, 0))(own, key, first).mean() + (paths**2).mean(), paths

    gradients, paths = jax.jit(jax.grad(our_losses, has_aux=True))(naomi_weights(arrays(network), levels))
    theirs = network.sample(list(masked(first)[:, None])).transpose(0, 1)
    (loss(first) + theirs.square().mean()).backward()
    row = {"Outputs": difference(paths, theirs.detach().numpy())}
    row["Gradients"] = difference(gradients, naomi_weights(arrays(network, gradients=True), levels))
    return row | curves(model, network, loss, batches, 1e-3, seed)


def sssd_weights(state: StateDict, blocks: int) -> models.Params:
    def normed(name: str) -> models.Params:
        kernel = state[f"{name}.weight_v"]
        return {
            "kernel": kernel.T.reshape(-1, len(kernel)),
            "gain": state[f"{name}.weight_g"].ravel(),
            "bias": state[f"{name}.bias"],
        }

    def block(name: str) -> models.Params:
        parts = {
            "convolution": "conv_layer.conv",
            "condition": "cond_conv.conv",
            "residual": "res_conv",
            "skip": "skip_conv",
        }
        mixing = {
            ours: {
                "mix": mix(f"{name}.{theirs}.s4_layer.output_linear"),
                "norm": state.norm(f"{name}.{theirs}.norm_layer"),
            }
            for ours, theirs in (("first_s4", "S41"), ("second_s4", "S42"))
        }
        return {ours: normed(f"{name}.{theirs}") for ours, theirs in parts.items()} | mixing

    def mix(name: str) -> models.Params:
        return {"kernel": state[f"{name}.weight"].T, "bias": state[f"{name}.bias"].ravel()}

    names = [f"residual_layer.residual_blocks.{number}" for number in range(blocks)]
    level = {"first": state.dense("residual_layer.fc_t1"), "second": state.dense("residual_layer.fc_t2")}
    return {
        "input": normed("init_conv.0.conv"),
        "level": level | {"blocks": state.dense(*(f"{name}.fc_t" for name in names))},
        "blocks": jax.tree.map(lambda *parts: jnp.stack(parts), *map(block, names)),
        "head": {"hidden": normed("final_conv.0.conv"), "output": state.dense("final_conv.2.conv")},
    }


class GivenKernel(torch.nn.Module):
    def __init__(self, taps: np.ndarray) -> None:
        super().__init__()
        self.taps = torch.tensor(np.stack([taps[:, :STEPS], taps[:, : STEPS - 1 : -1]]))

    def forward(self, **length: int) -> torch.Tensor:
        return self.taps


def sssd(updates: int, seed: int) -> dict[str, Any]:
    model, key = models.SSSD.paper(width=WIDTH, blocks=2, state_size=16, level_width=32), jax.random.key(0)
    values = dataset("ptbxl").drop(columns="unique_id").to_numpy("f")[: 8 * updates * STEPS].reshape(-1, STEPS, LEADS)
    values = (rng := np.random.default_rng(0)).permutation(values / values.std())
    since = np.arange(STEPS)[:, None] - rng.integers(STEPS - 20, size=(len(values), 1, LEADS))
    hidden = (since >= 0) & (since < 20)
    batches = list(map(stacked, np.split(values, updates), np.split(hidden, updates)))

    network, window = sssd_network(STEPS, LEADS, WIDTH, 2, 16), jax.tree.map(lambda leaf: leaf[0], batches[0])
    torch.nn.init.normal_(network.final_conv[2].conv.weight)  # it starts at zero, which would hide everything
    params, level = model.init(key, window), 57
    filters = params["network"]["filters"]
    taps = np.asarray(nn.S4(2 * WIDTH, 16).filters(filters, STEPS).taps)
    layers = [layer.s4_layer for block in network.residual_layer.residual_blocks for layer in (block.S41, block.S42)]
    for layer, own in zip(layers, taps, strict=True):
        layer.kernel, layer.D.data = GivenKernel(own), 0 * layer.D.data  # our first tap holds the skip
    noisy = np.where(window.observed, window.values, rng.normal(size=window.values.shape)).astype("f")

    def our_loss(weights: models.Params) -> tuple[jax.Array, jax.Array]:
        own = params | {"network": weights | {"filters": filters}}
        output: Any = model.network(own, window, model.guess(own, window))(noisy, model.process.schedule.level(level))
        return (output**2).mean(), output

    gradients, output = jax.jit(jax.grad(our_loss, has_aux=True))(sssd_weights(arrays(network), 2))
    inputs = (torch.tensor(part.T[None]) for part in (noisy, window.values, window.observed))
    (theirs := network((*inputs, torch.tensor([[level]])))).square().mean().backward()
    row = {"Outputs": difference(output, theirs[0].T.detach().numpy())}
    row["Gradients"] = difference(gradients, sssd_weights(arrays(network, gradients=True), 2))

    from utils.util import calc_diffusion_hyperparams, training_loss

    network, schedule = sssd_network(STEPS, LEADS, WIDTH, 2, 16), calc_diffusion_hyperparams(200, 1e-4, 0.02)

    def loss(windows: series.Window) -> torch.Tensor:
        values, seen = (torch.tensor(part).mT for part in (windows.values, windows.observed))
        return training_loss(network, torch.nn.MSELoss(), (values, values, seen.float(), ~seen), schedule)

    return row | curves(model, network, loss, batches, 2e-3, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["naomi", "sssd"], choices=["naomi", "sssd"])
    parser.add_argument("--updates", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=4)
    options, rows = parser.parse_args(), []
    for name, seed in itertools.product(options.models, range(options.seeds)):
        torch.manual_seed(seed)
        rows.append({"Model": name, "Seed": seed} | globals()[name](options.updates, seed))
    print_table(rows)


if __name__ == "__main__":
    main()
