"""What users store: model files, their kinds, checkpoints, and all that earlier releases wrote."""
