model:
  iterations: 40
