"""The mixture that EM starts from."""
