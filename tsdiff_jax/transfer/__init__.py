"""GPD over cities: their graphs, its three stages of training, and its adaptation to a new city."""
