"""Drives the aperture and the camera: exposure, shots, measurements and series."""
