"""Inference: from validated arrays to a cube, by the fastest kernels that the host supports."""
