import pytest
from oracle_attention import write_backbone


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    """The networks here are too small to gain from threads."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))
