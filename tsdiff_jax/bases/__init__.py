"""Other forecasters, whose quantiles a `Forecaster` turns into joint paths."""
