"""The driver for Basler cameras, on pypylon."""
