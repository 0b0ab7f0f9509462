"""The tuned patch step in PyTorch, which training differentiates and a GPU runs."""
