"""Finding faulty readings: how surprising each cell is, given its neighbours in time and the other columns."""
