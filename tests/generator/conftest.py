import pytest
from threadpoolctl import threadpool_limits

from qc_gen import keep_workers


@pytest.fixture(scope="module", autouse=True)
def _warm_workers_and_one_thread():
    with keep_workers(), threadpool_limits(1):
        yield
