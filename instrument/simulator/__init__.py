"""A simulated CASSI bench: optics, sensor and scenes, behind the real drivers."""
