"""Files that are exchanged with other programs: cubes, frames, masks and spectra."""
