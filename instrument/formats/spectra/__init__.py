"""Spectrum and wavelength file formats."""
