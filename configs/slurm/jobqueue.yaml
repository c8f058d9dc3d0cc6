# For dask-jobqueue. Copy to ~/.config/dask/, or name it in DASK_CONFIG.
jobqueue:
  slurm:
    name: streampca
    # One single-thread worker for each core, with an equal share of the memory.
    cores: 16
    processes: 16
    memory: 64GB
    walltime: "02:00:00"
    death-timeout: 120
    # Your site's partition, account and fast network:
    # queue: compute
    # account: my-project
    # interface: ib0
