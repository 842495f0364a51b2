"""Turns the accelerator on in a Dask cluster that this process did not start."""

import warnings
from functools import partial

from distributed import Client, Worker, WorkerPlugin, default_client

from gpuboost.accel import install


class Accelerate(WorkerPlugin):
    name = "gpuboost.accel"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        install(quiet=True)


async def dask_setup(client: Client) -> None:
    """Dask calls this as a client connects. The scheduler unpickles tasks, so it is included."""
    try:
        await client.register_plugin(Accelerate())
        await client.run_on_scheduler(partial(install, quiet=True))
    except Exception as error:
        # Left in place, the plug-in could keep new workers from starting.
        await client.unregister_worker_plugin(Accelerate.name)
        warnings.warn(
            f"gpuboost could not stand in for XGBoost in all of the Dask cluster: {error} "
            "Install gpuboost there, and restart the workers and the scheduler.",
            RuntimeWarning,
            stacklevel=1,
        )


def reach_current_client() -> None:
    try:
        client = default_client()
    except ValueError:
        return
    if client.asynchronous:
        client.loop.add_callback(dask_setup, client)
    else:
        client.sync(dask_setup, client)
