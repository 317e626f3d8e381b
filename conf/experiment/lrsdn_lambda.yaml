# @package _global_
# A sweep over λ, as in Fig. 10 of the LRSDN paper. Run it with -m.
defaults:
  - override /model: lrsdn_paper

hydra:
  sweeper:
    params:
      model.fit.measurement_weight: 0.001,0.01,0.1,1,10
