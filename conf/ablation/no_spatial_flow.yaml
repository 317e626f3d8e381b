# @package _global_
# LADE-DUN's Table 3, w/o spatial flow.
defaults:
  - override /model: lade_dun

model:
  spatial_flow: false
