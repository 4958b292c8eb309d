"""An aperture that is a screen: a DMD in video mode, or an LCD or LCoS modulator.

`driver` runs in the main process and imports no Qt. It starts `python -m gui.projector`, which owns
the window, so that neither a busy main process nor desktop scaling can alter the pattern.
"""
