# @package _global_
# LADE-DUN's Eq. (6), in place of the released projection.
defaults:
  - override /model: lade_dun

model:
  projection: corrected
