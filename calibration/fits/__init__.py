"""Numerical fits that the calibration steps use."""
