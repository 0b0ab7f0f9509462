"""What learns a patch prior."""
