"""NAOMI: non-autoregressive multiresolution imputation (Liu et al. 2019, arXiv:1901.10946)."""
