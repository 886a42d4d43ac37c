"""Measuring how fast each model samples on this machine, for `tsdiff bench`."""
