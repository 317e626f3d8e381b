# @package _global_
# LRSDN's Table V, w/o DGSAN.
defaults:
  - override /model: lrsdn_paper

model:
  variant: paper with a deep image prior
  network:
    _target_: cassi.networks.dgsan_ablations.DeepImagePrior
    width: 64
    halvings: 5
