"""The measurements behind the manual. `python -m benchmarks` writes its page of figures."""
