# @package _global_
# LRSDN's Table VI, w/o DRM.
defaults:
  - override /model: lrsdn_paper

model:
  variant: paper without DRM
  network:
    refinement:
      _target_: cassi.networks.dgsan_ablations.NoRefinement
      _partial_: true
