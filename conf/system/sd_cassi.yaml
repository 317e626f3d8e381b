defaults:
  - auto

name: sd_cassi
