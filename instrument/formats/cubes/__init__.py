"""Cube file formats."""
