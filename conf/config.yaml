# Later entries win: a dataset brings defaults for the other groups, and an experiment overrides them all.
# ${pick:KEY,{a:1},2} is 1 if KEY is a, and otherwise 2.
defaults:
  - _self_
  - method: dkt
  - backbone: conv4
  - kernel: bncossim
  - inference: exact  # before the likelihood, which may bring another
  - likelihood: gaussian
  - objective: marginal
  - shots: 1shot
  - device: auto
  - logger: wandb
  - dataset: sines
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
data_dir: ${oc.env:DKT_DATA_DIR,data}
model: null  # dkt evaluate: the run directory or model file to test
init_from: null  # a run directory or model file whose weights start this run
resume: null  # an unfinished run directory to continue in place

shots:
  way: 5
  query: 15
  train_way: ${shots.way}
  train_shot: ${shots.shot}
  train_query: 16  # or as many as the smallest class allows

train:
  episodes: 20000  # over all ranks; methods that train on rows see as many examples
  epochs: null  # for methods that train on rows, passes over the data instead
  episodes_per_step: 1  # on each rank
  lr: 0.001
  gp_lr: 0.001
  weight_decay: 0.0  # decoupled, and not on the GP
  schedule: cosine  # or constant
  clip: null  # the largest gradient norm
  validations: 10  # evenly spaced; each writes a checkpoint
  logs: 100  # evenly spaced; the only times that the host waits for the device
  checkpoint_seconds: 60  # the longest time between two checkpoints; null: only at validations and when stopped

val:
  episodes: 600

test:
  episodes: 3000  # 0 skips the test
  seed: 0

device:
  bf16: null  # the backbone's precision in training; null: bf16 for image classes on a GPU
  capture: true  # replay the step as a CUDA graph, on a GPU
  stream: null  # read images from disk ahead of each step; null: if they take over half of the free memory
  threads: null  # null: PyTorch's choice

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/sweeps
    subdir: ${job_name:${hydra.overrides.task}}
  help:
    template: |
      Usage: dkt train    [-m] [--config-dir DIR] [--trust-code] [KEY=VALUE...]
             dkt evaluate [-m] [--config-dir DIR] [--trust-code] model=RUN [KEY=VALUE...]

      -m sweeps over comma-separated values. --cfg job --resolve prints the config, and runs nothing.

      Groups (GROUP=OPTION):

      $APP_CONFIG_GROUPS
      Keys (KEY=VALUE):

      $CONFIG
