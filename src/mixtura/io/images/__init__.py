"""Images as pixels plus metadata, one file a format."""
