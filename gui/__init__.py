"""The desktop app, and the aperture that is a screen. The only package that imports Qt."""
