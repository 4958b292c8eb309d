"""Estimation of the optics and the mean spectrum from frames."""
