"""The first stage for gaps: the conditional of a Gaussian vector autoregression, and a network that refines it."""
