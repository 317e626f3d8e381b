# Weights & Biases, beside the CSV log.
name: wandb
project: cassi
entity: null
offline: false  # without a login, runs are kept offline
