"""Rendered images, figures and reports."""
