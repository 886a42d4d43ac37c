"""Statistics that models share: marginal distributions, correlations, ridge regressions and calibration."""
