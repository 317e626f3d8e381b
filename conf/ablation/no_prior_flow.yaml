# @package _global_
# LADE-DUN's Table 3, w/o prior flow.
defaults:
  - override /model: lade_dun

model:
  prior_flow: false
