"""Add up squares on a Dask worker that runs in a job, and print the sum and the job."""

import os

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client


def main() -> None:
    cluster = SLURMCluster(
        cores=1,
        processes=1,
        memory="1GB",
        walltime="00:05:00",
        nanny=False,
        log_directory="logs",
        local_directory="scratch",
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=1)
        total = dask.delayed(sum)([dask.delayed(pow)(number, 2) for number in range(20)]).compute()
        (job,) = client.run(lambda: os.environ["SLURM_JOB_ID"]).values()
    print(f"{total} in job {job}")


if __name__ == "__main__":
    main()
