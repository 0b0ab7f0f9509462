"""FFDNet and DnCNN with their authors' weights, on ONNX Runtime and as many threads as ours."""

import functools

import numpy as np

from benchmarks.common import data_folder
from mixtura._parallel import thread_count


@functools.cache
def _session(name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    # Threads that spin while idle would slow whichever side runs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    path = data_folder() / "peers" / f"{name}.onnx"
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _run(name, image, sigma=None):
    height, width = image.shape[:2]
    even = np.pad(np.atleast_3d(image), ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    inputs = {"image": np.ascontiguousarray(even.transpose(2, 0, 1)[None], np.float32)}
    if sigma is not None:
        inputs["sigma"] = np.full((1, 1, len(even) // 2, even.shape[1] // 2), sigma, np.float32)
    restored = _session(name).run(None, inputs)[0][0, :, :height, :width]
    return restored.transpose(1, 2, 0).reshape(image.shape)


def ffdnet(image, sigma):
    return _run("ffdnet_colour" if image.ndim == 3 else "ffdnet_grey", image, sigma)


def ffdnet_int8(image, sigma):
    """For grey images. It was calibrated at sigma 25."""
    return _run("ffdnet_grey_int8", image, sigma)


def dncnn(image, sigma):
    """For grey images, and only at sigma 25."""
    assert np.isclose(sigma, 25 / 255)
    return _run("dncnn_sigma25", image)
