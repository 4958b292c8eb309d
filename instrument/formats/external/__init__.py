"""Frames and masks from other benches."""
