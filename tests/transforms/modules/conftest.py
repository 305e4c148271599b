import pytest


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("mlx.core").random.seed(0)
