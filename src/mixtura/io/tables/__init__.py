"""Tables as re-readable chunks of rows."""
