"""The second implementation of `Backend`: passes over rows on a GPU, by PyTorch and Triton."""
