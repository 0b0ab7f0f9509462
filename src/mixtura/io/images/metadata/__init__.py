"""What a picture carries beside its pixels, whatever the format of its file."""
