"""CSDI and the import of its published weights."""
