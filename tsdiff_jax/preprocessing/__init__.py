"""Scalers, limits, log returns and times: between a table in its own units and what a model sees."""
