"""Cameras, SLMs and light sources of a Micro-Manager configuration, through pymmcore-plus."""
