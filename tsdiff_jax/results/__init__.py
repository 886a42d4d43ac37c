"""What sampling returns: paths in the data's units, questions about them, constraints on them, and plots."""
