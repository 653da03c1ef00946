# @package _global_
# Not measured: a candidate, from what won on characters. `make mini-imagenet-search` tries it and its neighbours.
defaults:
  - override /dataset: mini_imagenet
  - override /objective: cross_validated

dataset:
  augment:
    crop: 0.35  # the paper's 0.08 of an 84 px image is 24 px

shots:
  train_way: 20
  train_shot: 1
  train_query: 7

train:
  episodes: 60000
  lr: 0.003
  gp_lr: 0.01
  weight_decay: 0.05
  validations: 20

val:
  episodes: 2000
