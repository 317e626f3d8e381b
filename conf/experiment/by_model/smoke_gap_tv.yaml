model:
  iterations: 10
