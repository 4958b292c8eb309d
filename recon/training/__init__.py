"""Training on simulated measurements."""
