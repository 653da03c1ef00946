# @package _global_
dataset:
  _target_: noise_images.noise_images
  image_size: 28
  sizes: null  # [classes, images a class], instead of the real splits'
