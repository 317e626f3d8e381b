# @package _global_
# Table III of the LRSDN paper. dataset.root is TSA_simu_data.
defaults:
  - override /system: sd_cassi
  - override /dataset: kaist
