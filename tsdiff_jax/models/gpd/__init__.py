"""GPD: diffusion that generates a forecaster's weights for each region (Yuan et al. 2024, arXiv:2402.11922)."""
