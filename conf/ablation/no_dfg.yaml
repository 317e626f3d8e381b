# @package _global_
# LRSDN's Table VI, w/o DFG.
defaults:
  - override /model: lrsdn_paper

model:
  variant: paper without DFG
  network:
    features:
      _target_: cassi.networks.dgsan_ablations.PooledFeatures
      _partial_: true
