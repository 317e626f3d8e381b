# @package _global_
# The authors' schedule. With a table's overlay, give model=lrsdn_paper instead.
defaults:
  - override /model: lrsdn_paper
