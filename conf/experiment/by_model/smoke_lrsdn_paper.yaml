model:
  effort: smoke
  rounds:
    count: 6
