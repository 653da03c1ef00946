name: ddp
accelerator: gpu
distributed: true
processes: null  # on this node; null: one for each visible GPU
