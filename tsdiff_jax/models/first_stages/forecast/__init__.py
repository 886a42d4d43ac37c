"""The first stage for forecasts: a robust regression, a quantile network and a Gaussian copula."""
