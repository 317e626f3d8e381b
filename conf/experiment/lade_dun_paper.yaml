# @package _global_
# The authors' training. Theirs also has dataset=folder dataset.root=cave_1024_28
# dataset.scale=65536 system.mask=mask_3d_shift.mat.
defaults:
  - override /model: lade_dun

stages: 3
convention: mst
schedule:
  phase1_epochs: 200
  phase2_epochs: 100
  crops_per_epoch: 5000
  learning_rate: 4e-4
batches:
  crop: 256
  batch_size: ${oc.select:presets.batch_size.stages_${stages},1}
  workers: 4
presets:
  synthetic_size: 256
  batch_size:
    stages_3: 4
