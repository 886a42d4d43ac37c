"""What the calendar and the known covariates do to each item, as a gain and an offset at every step."""
