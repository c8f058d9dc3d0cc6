"""Fits on workers that SLURM starts, as jobqueue.yaml describes them.

    DASK_CONFIG=configs/slurm/jobqueue.yaml python configs/slurm/fit_on_jobqueue.py \\
        '/shared/features/*.h5' /shared/out.zarr 64 8

The arguments are the input, the output, the number of components and the number of SLURM jobs.
"""

import sys

from dask_jobqueue import SLURMCluster

import streampca

if __name__ == "__main__":
    source, output, components, jobs = sys.argv[1:]
    with SLURMCluster(n_workers=0) as cluster:
        cluster.scale(jobs=int(jobs))
        print(streampca.fit(source, components, output, scheduler=cluster, progress=True))
