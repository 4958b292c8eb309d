"""Data types shared by every layer."""
