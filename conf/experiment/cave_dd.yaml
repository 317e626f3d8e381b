# @package _global_
# Table I of the LRSDN paper. Give dataset.root, and system.mask for the authors' mask.
defaults:
  - override /system: dd_cassi
  - override /dataset: cave

paper_ergas: true
