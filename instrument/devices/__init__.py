"""Drivers for cameras and coded apertures."""
