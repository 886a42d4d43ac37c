"""The default model: diffusion on what a cheap first stage leaves unexplained."""
