defaults:
  - auto

name: dd_cassi
