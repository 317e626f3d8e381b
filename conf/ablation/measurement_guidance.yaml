# @package _global_
# LADE-DUN's Table 3, inaccurate guidance.
defaults:
  - override /model: lade_dun

model:
  guidance: measurement
