# @package _global_
# The dataset's defaults are our strongest recipe for it.
defaults:
  - override /dataset: qmul
