# @package _global_
# The recipe of the weights in the package. Give dataset.root, and system.mask for TSA-Net's mask.
defaults:
  - cave_sd
  - override /model: lade_dun

stages: 3
model:
  width: 16
  projection: corrected
  start:
    name: tv
    _target_: cassi.methods.TV
    iterations: 150
    rank: 6
    smoothness: 1.1
    first_step: 0.25
    last_step: 0.02
    noise: auto
system:
  noise:
    shot_bits: 11
schedule:
  phase1_epochs: 1
  phase2_epochs: 12
  crops_per_epoch: 800
  learning_rate: 5.0e-4  # at 1.5e-3 the network learns to return its start
batches:
  crop: [24, 200]
  batch_size: 2
  mosaic_share: 0.25
  exposure: [0.7, 2.5]
  generated_mask_share: 0.6
  noiseless_share: 0.5
  noise_gain: [0.5, 3]
