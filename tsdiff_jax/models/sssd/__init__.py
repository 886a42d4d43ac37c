"""SSSD, and DiffWave from the same parts."""
