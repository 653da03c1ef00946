name: ddp_cpu
accelerator: cpu
distributed: true
processes: 2  # on this node
