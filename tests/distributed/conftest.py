import pytest


@pytest.fixture(scope="module")
def client():
    """Two worker processes of two threads each."""
    pytest.importorskip("dask.distributed", reason="Dask is not installed")
    import dask

    from devicerules.distributed._cluster import local_client

    # A cluster retires for good a worker that is absent 15 seconds after a death, as one killed twice may be.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, local_client(n_workers=2, threads_per_worker=2) as client:
        yield client
