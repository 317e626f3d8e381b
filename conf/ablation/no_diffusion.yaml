# @package _global_
# LADE-DUN's Table 3, w/o diffusion.
defaults:
  - override /model: lade_dun

model:
  diffusion: false
