"""First stages: cheap invertible maps from a window's targets to near-white noise, which diffusion then draws."""
