import pytest


@pytest.fixture(scope="module")
def client():
    """Two worker processes of two threads each."""
    pytest.importorskip("dask.distributed", reason="Dask is not installed")
    from devicerules.distributed._steps import local_client

    with local_client(n_workers=2, threads_per_worker=2) as client:
        yield client
