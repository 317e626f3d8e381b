# On the built-in scenes, training is only a trial of a few minutes.
schedule:
  crops_per_epoch: 40
batches:
  crop: [32, 64]
