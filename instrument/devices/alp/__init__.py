"""ViALUX DMDs, through ALP4lib and the ALP library of the vendor."""
