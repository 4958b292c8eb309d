"""The driver for TI's DLPC900 (LightCrafter 6500 and 9000), after the guide DLPU018."""
