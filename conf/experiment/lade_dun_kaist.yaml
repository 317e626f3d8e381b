# @package _global_
# Table 1 of the LADE-DUN paper. Give ckpt, and TSA_simu_data as dataset.root.
defaults:
  - override /model: lade_dun
  - override /system: sd_cassi
  - override /dataset: kaist

convention: mst
