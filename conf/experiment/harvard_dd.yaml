# @package _global_
# Table II of the LRSDN paper. Give dataset.root, and system.mask for the authors' mask.
defaults:
  - override /system: dd_cassi
  - override /dataset: harvard

paper_ergas: true
