"""Training runs, datasets and evaluation."""
