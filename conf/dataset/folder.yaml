# @package _global_
defaults:
  - override /objective: cross_validated

dataset:
  name: folder
  _target_: dkt_lightning.data.folder.folder
  path: ???  # a folder for each class, or train, val and test folders that hold those
  split_seed: 0  # chooses the classes of any split that has no folder
  all_test: false  # for dkt evaluate: test on every class
  image_size: ${pick:${backbone.name},{hf:224,timm:224},64}
  augment:  # not applied to a frozen backbone, which embeds each image once
    crop: 0.6
    jitter: 0.2
    flip: true

shots:
  train_query: 5

train:
  episodes: 1000
  gp_lr: 0.01

val:
  episodes: 300
