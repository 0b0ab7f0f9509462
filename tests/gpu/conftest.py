import numpy as np
import pytest


@pytest.fixture
def gpu(monkeypatch):
    """Makes "cuda" work: on this machine's GPU, or else on a pretend one."""
    import pretend_gpu

    # The interpreter computes with NumPy, which warns of the NaN that masked lanes hold.
    with np.errstate(all="ignore"):
        yield None if pretend_gpu.REAL else pretend_gpu.install(monkeypatch)


@pytest.fixture
def card(gpu):
    """The pretend GPU, with its `free` memory and its `traffic`."""
    return gpu or pytest.skip("only the pretend GPU is watched")
