"""The CASSI forward model as linear operators, independent of any solver."""
