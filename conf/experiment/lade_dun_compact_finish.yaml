# @package _global_
# The second run of the packaged weights. Give ckpt, from a run of lade_dun_compact.
# It adapts the network to a converged start, and recolours crops so that it can't memorise colours.
defaults:
  - lade_dun_compact

model:
  start:
    iterations: 400
    first_step: 0.12
schedule:
  phase2_epochs: 12
  crops_per_epoch: 500
  learning_rate: 5.0e-4
batches:
  crop: [48, 200]
  batch_size: 1
  mosaic_share: 0.3
  exposure: [0.6, 2]
  tint: 0.3
  hue_shift: 0.25
  noiseless_share: 0.65
  noise_gain: [0.5, 2]
