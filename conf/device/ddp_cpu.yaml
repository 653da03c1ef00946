name: ddp_cpu
accelerator: cpu
distributed: true
processes: 2  # on this node
timeout: 1800  # seconds that a rank waits for the others
