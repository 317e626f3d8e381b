"""Reconstruct hyperspectral cubes from coded-aperture snapshots."""
