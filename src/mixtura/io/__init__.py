"""Tables as re-readable chunks, and images as pixels plus metadata."""
