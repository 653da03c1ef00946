seed: 0
data_dir: data
model: null
init_from: null
resume: null
shots:
  way: 5
  query: 200
  train_way: 5
  train_shot: 5
  train_query: 5
  name: 5shot
  shot: 5
train:
  episodes: 24
  epochs: null
  episodes_per_step: 2
  lr: 0.02
  gp_lr: 0.02
  weight_decay: 10.0
  schedule: cosine
  clip: 1.0
  validations: 2
  logs: 4
  checkpoint_seconds: 60
val:
  episodes: 3
test:
  episodes: 3
  seed: 0
device:
  bf16: null
  capture: true
  stream: null
  threads: null
  name: cpu
  accelerator: cpu
method:
  name: dkt
  _target_: dkt_lightning.methods.dkt.DKT
backbone:
  name: mlp
  _target_: dkt_lightning.backbones.mlp.MLP
  hidden:
  - 4
  shortcut: true
kernel:
  name: spectral
  _target_: dkt_lightning.gp.spectral.SpectralMixture
  normalise: none
  mixtures: 4
  form: fast
  max_frequency: 0.5
inference:
  name: exact
  _target_: dkt_lightning.gp.exact.Exact
  dtype: float64
likelihood:
  name: gaussian
  _target_: dkt_lightning.gp.likelihoods.gaussian
  noise: 0.1
  learn_noise: null
  temperature: 1.0
objective:
  name: marginal
  _target_: dkt_lightning.gp.objectives.marginal
logger:
  name: csv
dataset:
  name: sines
  _target_: dkt_lightning.data.sines.sines
  noise: 0.1
experiment: null
