# @package _global_
# LRSDN's Table VI, w/o SAM.
defaults:
  - override /model: lrsdn_paper

model:
  variant: paper without SAM
  network:
    attention:
      _target_: cassi.networks.dgsan_ablations.NoAttention
      _partial_: true
