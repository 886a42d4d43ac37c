"""The PyTorch side of `benchmarks.speed`. It imports no JAX, so it can run in an environment of its own.

Every case is tried at several batch sizes, and the fastest counts.
"""

import importlib.util
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchmarks.sweep import CASES, batch_sweep, sweep

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MODE = sys.argv[1] if __name__ == "__main__" else "eager"
# The mode is "eager", or any of "compiled", "graphs" and "bfloat16", joined by hyphens

Job = Callable[[int], object]  # does the work for a batch of this size


def seconds(run: Callable[[], object], repeats: int = 2) -> float:
    best = float("inf")
    for _ in range(repeats):
        began = time.perf_counter()
        run()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - began)
    return best


def at_its_best(network: torch.nn.Module) -> None:
    """Compile the network if the mode asks for it. `seconds` then discards the first run."""
    if "compiled" in MODE or "graphs" in MODE:
        importlib.import_module("torch._dynamo.config").numpy_default_float = "float32"  # SSSD's code mixes NumPy in
        network.compile(mode="reduce-overhead" if "graphs" in MODE else None)  # that mode replays CUDA graphs


def csdi(levels: int = 50) -> torch.nn.Module:
    from pypots.imputation.csdi.core import _CSDI

    return _CSDI(35, 4, 8, 64, 128, 16, 128, False, levels, "quad", 1e-4, 0.5).to(DEVICE)


def csdi_inputs(batch: int) -> dict[str, torch.Tensor]:
    values = torch.randn(batch, 35, 48, device=DEVICE)
    shown, times = (torch.rand_like(values) < 0.5).float(), torch.arange(48.0, device=DEVICE).repeat(batch, 1)
    return {"X": values, "X_ori": values, "cond_mask": shown, "indicating_mask": 1 - shown, "observed_tp": times}


def batch_sizes(total: int, least: int = 1) -> list[int]:
    return [size for size in (total // 2**halvings for halvings in range(5)) if size >= least]


@torch.no_grad()
def csdi_sampling(samples: int) -> dict[str, Any]:
    def rate(model: torch.nn.Module, batch: int) -> float:
        return batch / seconds(lambda: model(csdi_inputs(batch)))

    short = csdi(levels=3).eval()
    batch = max(batch_sizes(samples), key=lambda size: rate(short, size))
    at_its_best((model := csdi().eval()).backbone.diff_model)
    return {"per_second": rate(model, batch), "batch": batch}


def csdi_update(samples: int) -> dict[str, Any]:
    model = csdi().train()
    optimiser = torch.optim.Adam(model.parameters())

    def update(batch: int, parts: int) -> None:
        optimiser.zero_grad()
        for _ in range(parts):
            model(csdi_inputs(batch), calc_criterion=True)["loss"].backward()
        optimiser.step()

    batch = min(batch_sizes(samples), key=lambda size: seconds(lambda: update(size, 1)) / size)
    at_its_best(model.backbone.diff_model)
    return {"per_second": 1 / seconds(lambda: update(batch, samples // batch)), "batch": batch}


def pytorchts(file: str) -> ModuleType:
    """Load one file of pytorchts, whose package needs an old GluonTS to import."""
    path = Path(importlib.util.find_spec("pts").origin).parent / file
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def timegrad_process(channels: int, width: int = 8, blocks: int = 8, levels: int = 100) -> torch.nn.Module:
    """The peer is charged for its diffusion only, and not for its RNN."""
    denoiser = pytorchts("model/time_grad/epsilon_theta.py").EpsilonTheta(
        channels, 100, residual_layers=blocks, residual_channels=width
    )
    at_its_best(denoiser)
    return (
        pytorchts("modules/gaussian_diffusion.py").GaussianDiffusion(denoiser, channels, diff_steps=levels).to(DEVICE)
    )


def timegrad(samples: int, channels: int, horizon: int, *sizes: int) -> dict[str, Any]:
    process = timegrad_process(channels, *sizes).eval()

    def rate(batch: int) -> float:
        return batch / horizon / seconds(lambda: process.sample(cond=torch.randn(batch, 1, 100, device=DEVICE)))

    per_second, batch = max((rate(batch), batch) for batch in batch_sizes(samples, least=samples // 4))
    return {"per_second": per_second, "batch": batch}


def sssd_network(length: int = 100, channels: int = 14, *small: int) -> torch.nn.Module:
    """The authors' own network, from the checkout that SSSD_SOURCE names."""
    source = Path(os.environ["SSSD_SOURCE"], "src")
    sys.path.insert(0, str(source))
    if DEVICE.type == "cpu":
        torch.Tensor.cuda = lambda tensor: tensor  # their code asks for a GPU by name
    from imputers.SSSDS4Imputer import SSSDS4Imputer

    sizes = json.loads((source / "config/config_SSSDS4.json").read_text())["wavenet_config"]
    if small:
        width, blocks, state = small
        sizes |= {"in_channels": channels, "out_channels": channels, "res_channels": width, "skip_channels": width}
        sizes |= {"num_res_layers": blocks, "s4_d_state": state, "s4_lmax": length, "diffusion_step_embed_dim_in": 32}
        sizes |= {"diffusion_step_embed_dim_mid": 128, "diffusion_step_embed_dim_out": 128}
    return SSSDS4Imputer(**sizes).to(DEVICE)


def sssd(samples: int, steps: int, length: int = 100, channels: int = 14, *small: int) -> dict[str, Any]:
    network = sssd_network(length, channels, *small).eval()
    from utils.util import calc_diffusion_hyperparams, sampling

    def rate(batch: int, steps: int) -> float:
        values, schedule = (
            torch.randn(batch, channels, length, device=DEVICE),
            calc_diffusion_hyperparams(steps, 1e-4, 0.02),
        )
        shown = (values > 0).float()
        return batch / seconds(
            lambda: sampling(network, values.shape, schedule, values, shown, 1), 1 if batch > 1 else 3
        )

    rate(1, 1)
    batch = max(batch_sizes(samples)[:3], key=lambda size: rate(size, 1))
    for block in network.residual_layer.residual_blocks:  # they share one compiled program
        at_its_best(block)
    rate(batch, 1)
    return {"per_second": rate(batch, steps), "batch": batch}


def ode(samples: int) -> dict[str, Any]:
    """A solve and its gradient, at the sizes of `benchmarks.solvers`."""
    from torchdiffeq import odeint

    kernels = [
        (torch.randn(rows, columns, device=DEVICE) * rows**-0.5).requires_grad_()
        for rows, columns in ((40, 32), (32, 32), (32, 40))
    ]
    starts, ends = torch.randn(samples, 40, device=DEVICE), torch.tensor([0.0, 5.0], device=DEVICE)

    def field(time: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return ((y @ kernels[0]).tanh() @ kernels[1]).tanh() @ kernels[2]

    def run() -> None:
        odeint(field, starts, ends, method="rk4", options={"step_size": 5 / 256})[-1].square().sum().backward()

    return {"per_second": 1 / seconds(run, 8), "batch": samples}


@torch.no_grad()
def diffusion_ts(samples: int) -> dict[str, Any]:
    """The published ETTh model, from the checkout that DIFFUSION_TS_SOURCE names. It times 10 of 500 steps."""
    import yaml

    source = Path(os.environ["DIFFUSION_TS_SOURCE"])
    sys.path.insert(0, str(source))
    from Models.interpretable_diffusion.gaussian_diffusion import Diffusion_TS

    model = (
        Diffusion_TS(**yaml.safe_load((source / "Config/etth.yaml").read_text())["model"]["params"]).to(DEVICE).eval()
    )

    def rate(batch: int) -> float:
        noisy = torch.randn(batch, 24, 7, device=DEVICE)
        return batch / 50 / seconds(lambda: [model.p_sample(noisy, level) for level in range(1, 500, 50)], 1)

    per_second, batch = max((rate(batch), batch) for batch in batch_sizes(samples))
    return {"per_second": per_second, "batch": batch}


@torch.no_grad()
def naomi(samples: int, length: int, shared: int) -> dict[str, Any]:
    """The authors' decoder, from the checkout that NAOMI_SOURCE names. A batch must share one mask."""
    sys.path.insert(0, os.environ["NAOMI_SOURCE"])
    from model import NAOMI

    batch = samples if shared else 1
    sizes = {"task": "billiard", "y_dim": 2, "rnn_dim": 64, "n_layers": 2, "highest": 16, "batch": batch}
    model = NAOMI(sizes | {f"dec{2**level}_dim": 128 for level in range(5)} | {"cuda": DEVICE.type == "cuda"}).to(
        DEVICE
    )

    def run() -> None:
        for _ in range(samples // batch):
            seen = (torch.rand(length, 1, 1, 1, device=DEVICE) < 0.06).index_fill(0, torch.tensor([0]), True)
            model.sample(
                list(
                    seen * torch.cat([torch.ones(length, 1, batch, 1), torch.randn(length, 1, batch, 2)], 3).to(DEVICE)
                )
            )

    return {"per_second": samples / seconds(run, 5 if shared else 1), "batch": batch}


def region_updates(regions: int) -> dict[str, Any]:
    """The default STGCN, on a batch that is already in memory. Regions take turns, so one is timed."""
    layers = [torch.nn.Linear(*sizes, bias=False) for sizes in ((12, 24), (16, 4), (16, 24), (32, 24), (24, 6))]
    early, graph, late, later, output = network = torch.nn.ModuleList(layers).to(DEVICE)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    inputs, row, truth = (torch.randn(shape, device=DEVICE) for shape in ((16, 6, 12, 3), (6, 1, 1), (16, 6)))

    def gate(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        first, second, opening = layer(x.unfold(-2, 4, 1).flatten(-2)).chunk(3, -1)
        return (first + second) * opening.sigmoid()

    def updates() -> None:
        for _ in range(200):
            nodes = gate(early, inputs)
            x = torch.nn.functional.leaky_relu(graph(torch.cat([nodes[:, 0], (row * nodes).sum(1)], -1)), 0.2)
            optimiser.zero_grad()
            (output(gate(later, gate(late, x)).flatten(1)) - truth).abs().mean().backward()
            optimiser.step()

    return {"per_second": 200 / regions / seconds(updates, 3), "batch": 16}


def csdi_job(training: bool, steps: int) -> tuple[torch.nn.Module, Job]:
    at_its_best((model := csdi(steps)).backbone.diff_model)
    return model, lambda batch: model(csdi_inputs(batch), calc_criterion=training).get("loss")


def timegrad_job(training: bool, steps: int) -> tuple[torch.nn.Module, Job]:
    process, horizon = timegrad_process(370, levels=steps), CASES["timegrad"].time

    def learn(batch: int) -> torch.Tensor:
        return process.log_prob(*(torch.randn(batch, 2 * horizon, width, device=DEVICE) for width in (370, 100)))

    def draw(batch: int) -> object:
        return [process.sample(cond=torch.randn(batch, 1, 100, device=DEVICE)) for _ in range(horizon)]

    return process, learn if training else draw


def sssd_job(training: bool, steps: int) -> tuple[torch.nn.Module, Job]:
    at_its_best(network := sssd_network())
    from utils.util import calc_diffusion_hyperparams, sampling, training_loss

    schedule = calc_diffusion_hyperparams(steps, 1e-4, 0.02)
    schedule |= {name: table.to(DEVICE) for name, table in schedule.items() if name != "T"}

    def run(batch: int) -> object:
        values = torch.randn(batch, 14, 100, device=DEVICE)
        inputs = values, values, (values > 0).float(), values <= 0
        if training:
            return training_loss(network, torch.nn.MSELoss(), inputs, schedule)
        return sampling(network, values.shape, schedule, *inputs[1:3], 1)

    return network, run


def sweep_job(name: str, job: str, largest: str) -> None:
    """The peer's side of `benchmarks.gpu`."""
    training = job == "training"
    model, run = globals()[f"{name}_job"](training, CASES[name].steps)
    optimiser = torch.optim.Adam(model.train(training).parameters(), fused=MODE != "eager" or None)

    def work(batch: int) -> None:
        with torch.set_grad_enabled(training), autocast():
            loss = run(batch)
        if training:
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()

    sweep(batch_sweep(name, job, int(largest)), lambda batch: seconds(lambda: work(batch), 1))


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled="bfloat16" in MODE)


if __name__ == "__main__":
    if MODE != "eager":
        torch.set_float32_matmul_precision("high" if DEVICE.type == "cuda" else "highest")
    if "bfloat16" in MODE:  # autocast would hand SSSD's FFT a type that CUDA's lacks
        rfft = torch.fft.rfft
        torch.fft.rfft = lambda x, *args, **options: rfft(x.float(), *args, **options)
    if sys.argv[2] == "sweep":
        sweep_job(*sys.argv[3:])
        sys.exit()
    with autocast():
        result = globals()[sys.argv[2]](*map(int, sys.argv[3:])) | {"torch": torch.__version__}
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(result | {"peak_bytes": torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident}))
