# @package _global_
# Trains CA-DUN from scratch, for as many crops as the built-in weights saw. Give dataset.root,
# batches.photographs and a measured mask as system.mask.
defaults:
  - override /model: ca_dun
  - override /dataset: cave

model:
  initial_weights: null
schedule:
  epochs: 323
  crops_per_epoch: 1200
  learning_rate: 2e-3
batches:
  camera_variation: geometry
