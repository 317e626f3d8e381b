# @package _global_
# LADE-DUN's Table 3, w/o GC-GAP: Eq. (4).
defaults:
  - override /model: lade_dun

model:
  projection: plain
