import numpy as np

from mixtura._memory import empty_floats


def test_a_buffer_is_lent_again_only_when_its_last_view_is_gone():
    view = empty_floats(300, 400).reshape(-1)[5:].view(np.int32)
    view[:], address = 7, view.ctypes.data - 20
    others = [empty_floats(300, 400) for _ in range(10)]
    for other in others:
        other[:] = 0
    assert (view == 7).all()
    del view
    assert empty_floats(400, 300).ctypes.data == address
