name: ddp
accelerator: gpu
distributed: true
processes: null  # on this node; null: one for each visible GPU
timeout: 1800  # seconds that a rank waits for the others
