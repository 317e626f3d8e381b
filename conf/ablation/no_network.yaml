# @package _global_
# The default LRSDN, less its network.
defaults:
  - override /model: lrsdn

model:
  variant: quick without the network
  rounds:
    count: 0
