"""The ODE solver beside diffrax, a bare scan and torchdiffeq, in float32.

Solves are under `vmap` over 256 samples, with Tsit5 at a tolerance of 1e-5 and 20 saved times. The last case is the
size of DHS: 32 samples, a state of 40, two hidden layers of 32, and 256 steps of RK4. It needs torch and torchdiffeq.
"""

import argparse
import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import print_header, print_row
from tsdiff_jax import ode

RNG, TS = np.random.default_rng(0), jnp.linspace(0, 5, 20)


def predators(t: Any, y: Any, rates: Any) -> Any:
    return jnp.array([rates[0] * y[0] - rates[1] * y[0] * y[1], y[0] * y[1] - rates[2] * y[1]])


def network(t: Any, y: Any, kernels: Any) -> Any:
    return jnp.tanh(jnp.tanh(y @ kernels[0]) @ kernels[1]) @ kernels[2]


def network_inputs(samples: int, size: int, width: int) -> tuple[Any, Any]:
    kernels = [
        RNG.normal(0, rows**-0.5, (rows, columns)) for rows, columns in ((size, width), (width, width), (width, size))
    ]
    return jax.device_put((kernels, RNG.normal(size=(samples, size))))


def ours(field: Any, args: Any, y0: Any, max_steps: int = 4096) -> Any:
    options = {"controller": ode.PID(1e-5, 1e-5), "saveat": ode.SaveAt(TS), "max_steps": max_steps}
    return ode.solve(ode.ODETerm(field), ode.Tsit5(), 0, 5, y0, args, **options).ys


def theirs(field: Any, args: Any, y0: Any) -> Any:
    options = {"stepsize_controller": diffrax.PIDController(1e-5, 1e-5), "saveat": diffrax.SaveAt(ts=TS)}
    return diffrax.diffeqsolve(diffrax.ODETerm(field), diffrax.Tsit5(), 0, 5, None, y0, args, **options).ys


def on_grid(field: Any, args: Any, y0: Any) -> Any:
    return ode.solve(ode.ODETerm(field), ode.RK4(), 0, 5, y0, args, controller=ode.Constant(256)).ys


def bare_scan(field: Any, args: Any, y0: Any) -> Any:
    def step(y: Any, t: Any) -> tuple[Any, None]:
        first = field(t, y, args)
        second = field(t + size / 2, y + size / 2 * first, args)
        third = field(t + size / 2, y + size / 2 * second, args)
        return y + size / 6 * (first + 2 * second + 2 * third + field(t + size, y + size * third, args)), None

    size = 5 / 256
    return jax.lax.scan(step, y0, size * jnp.arange(256))[0]


def measure(solve: Callable[..., Any], field: Any, inputs: tuple[Any, Any], gradient: bool) -> tuple[float, float]:
    """Return milliseconds for a run, and seconds to trace and compile."""

    def total(args: Any, starts: Any) -> Any:
        return (jax.vmap(lambda y0: solve(field, args, y0))(starts) ** 2).sum()

    began = time.perf_counter()
    compiled = jax.jit(jax.grad(total) if gradient else total).lower(*inputs).compile()
    seconds = time.perf_counter() - began
    return 1000 * min(timeit.repeat(lambda: jax.block_until_ready(compiled(*inputs)), number=1, repeat=15)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has torchdiffeq")
    options = parser.parse_args()
    small = jnp.array([1.5, 1.0, 3.0]), jnp.asarray(RNG.uniform(0.5, 2, (256, 2)))
    systems = {"Lotka-Volterra": (predators, small), "MLP 16-64-64-16": (network, network_inputs(256, 16, 64))}
    for solve in (ours, theirs):
        measure(solve, lambda t, y, rates: -y, small, True)  # so that neither pays for the first use of JAX
    print_header("System", "Work", "Peer", "Ours, ms", "Peer, ms", "Our compile, s", "Peer's compile, s")
    for name, system in systems.items():
        for peer, *pair in (("diffrax", ours, theirs), ("bare scan", on_grid, bare_scan)):
            for gradient in (False, True):
                times = np.transpose([measure(solve, *system, gradient) for solve in pair])
                print_row(name, "gradient" if gradient else "solve", peer, *times.ravel().tolist())
    inputs = network_inputs(32, 40, 32)
    output = subprocess.run(
        [options.peer_python, "-m", "benchmarks.peers", "eager", "ode", "32"], stdout=subprocess.PIPE, check=True
    )
    milliseconds, seconds = measure(on_grid, network, inputs, True)
    print_row(
        "DHS-sized",
        "gradient",
        "torchdiffeq",
        milliseconds,
        1000 / json.loads(output.stdout)["per_second"],
        seconds,
        "",
    )


if __name__ == "__main__":
    main()
