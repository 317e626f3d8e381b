# @package _global_
# CAVE in the geometry of the KAIST benchmark. Give dataset.root, and system.mask for its mask.
defaults:
  - override /system: sd_cassi
  - override /dataset: cave

dataset:
  wavelengths: ${presets.kaist_wavelengths}
  crop: 256
