model:
  effort: smoke
