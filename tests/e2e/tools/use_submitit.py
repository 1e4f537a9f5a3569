"""Divide by three numbers in an array, and print each task's id, state and result."""

import time

import submitit


def divide(by: int) -> int:
    return 12 // by


def final_state(job: submitit.Job[int]) -> str:
    """As submitit reads it from sacct."""
    while (state := job.watcher.get_state(job.job_id, mode="force")) in ("PENDING", "RUNNING"):
        time.sleep(0.1)
    return state


def main() -> None:
    executor = submitit.AutoExecutor("logs", cluster="slurm")
    executor.update_parameters(timeout_min=5, slurm_array_parallelism=2)
    for job in executor.map_array(divide, [2, 0, 3]):
        state, error = final_state(job), job.exception()
        print(job.job_id, state, type(error).__name__ if error else job.result())


if __name__ == "__main__":
    main()
