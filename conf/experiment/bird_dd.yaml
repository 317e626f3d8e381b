# @package _global_
# Table IV of the LRSDN paper. dataset.root is the Bird file.
defaults:
  - override /dataset: bird

paper_ergas: true
