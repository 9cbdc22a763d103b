"""Geometry on the sphere: HEALPix ranges, separations and regions."""
