"""Solvers of the inverse problem that need no training."""
