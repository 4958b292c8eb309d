"""Measurements as batched tensors for the networks."""
