# @package _global_
# LRSDN's Table V, w/o LR.
defaults:
  - override /model: lrsdn_paper

model:
  variant: paper without the subspace
  rounds:
    ranks: []
