"""An example backend plug-in: smoothed, normalized back-projection.

Listing the backends imports this module, so it imports heavy libraries inside the factory.
"""

from recon import Backend, BackendLimits

BACKEND = Backend(
    "Toy back-projection",
    "Smoothed back-projection: an example plug-in",
    solver="cassi_toy_backend:create_solver",
    limits=BackendLimits(max_shots=8),
)


def create_solver(wavelengths_nm, step, weights, device, smoothing_px=2.0):
    """Return the function from frames and masks to a cube. A network would be loaded here."""
    import numpy as np
    from scipy import ndimage

    from recon.physics.forward import back_project, measure

    def solve(frames, masks):
        flat_cube = np.ones((*masks.shape[1:], len(wavelengths_nm)), np.float32)
        flat_frames = np.where(np.isnan(frames), 0, measure(flat_cube, masks, step))
        signal, response = (
            ndimage.gaussian_filter(back_project(images, masks, step), smoothing_px, axes=(0, 1))
            for images in (frames, flat_frames)
        )
        return signal / np.maximum(response, 1e-6)

    return solve
