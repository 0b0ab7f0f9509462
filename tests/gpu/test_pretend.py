"""The pretend GPU refuses what a real one does, or the other tests here would prove little."""

import numpy as np
import pytest
import torch
from pretend_gpu import to_gpu


def test_host_and_device_do_not_mix(gpu):
    with torch.cuda.device(0):
        tensor = torch.zeros(3, device="cuda").exp() + to_gpu(np.ones(3))
        with pytest.raises(RuntimeError, match="same device"):
            tensor + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(tensor)
        assert tensor.cpu().numpy().tolist() == [2, 2, 2]
