# @package _global_
# Any command, in under a minute. Each model's part is in by_model/.
presets:
  synthetic_size: 48
