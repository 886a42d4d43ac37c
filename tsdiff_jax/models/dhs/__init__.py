"""DHS: a neural ODE with a differentiable hidden state (Zhang et al., DIFFODE, ICDE 2025)."""
