# @package _global_
# LADE-DUN's Table 3, basic MHSA.
defaults:
  - override /model: lade_dun

model:
  attention: basic
