# @package _global_
# Chosen on EMNIST's validation classes. docs/results.md shows what each ingredient gives.
defaults:
  - override /dataset: omniglot_emnist
  - override /objective: cross_validated

dataset:
  augment:  # chosen knowing that EMNIST's characters are thicker, larger and more slanted than Omniglot's
    warp: 0.2
    thicken: 0.8
    slant: 0.5
    zoom: 0.3

shots:
  train_way: 20
  train_shot: 1  # one model serves every number of shots
  train_query: 3

train:
  episodes: 4000
  lr: 0.003
  gp_lr: 0.01
  validations: 8

val:
  episodes: 2000
