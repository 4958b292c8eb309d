"""The pipeline from frames to a validated cube."""
