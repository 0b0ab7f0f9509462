"""Image restoration with a patch prior."""
