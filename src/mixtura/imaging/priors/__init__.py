"""Priors over patches, with their gates and filters."""
