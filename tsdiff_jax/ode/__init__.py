"""An ODE solver in JAX alone: `solve` takes a term, a method, a controller, what to save, and an adjoint."""

from tsdiff_jax.ode.adjoints import Backsolve, Checkpointed, Forward
from tsdiff_jax.ode.controllers import PID, Constant, StepTo
from tsdiff_jax.ode.integrate import solve
from tsdiff_jax.ode.solution import SaveAt, Solution, Stats, Status
from tsdiff_jax.ode.tableaux import RK4, Dopri5, Euler, Heun, Tableau, Tsit5
from tsdiff_jax.ode.terms import ODETerm

__all__ = [
    "PID",
    "RK4",
    "Backsolve",
    "Checkpointed",
    "Constant",
    "Dopri5",
    "Euler",
    "Forward",
    "Heun",
    "ODETerm",
    "SaveAt",
    "Solution",
    "Stats",
    "Status",
    "StepTo",
    "Tableau",
    "Tsit5",
    "solve",
]
