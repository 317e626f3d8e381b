defaults:
  - auto

accelerator: cpu
