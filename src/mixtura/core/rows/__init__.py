"""What may be known of rows besides their values. Each combines with any family that can."""
