"""Error estimates: the standard deviation of each voxel, and the error of the mean of a region."""
