"""Trained networks, each defined once, in torch."""
