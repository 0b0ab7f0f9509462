"""Data terms: how each kind of observation constrains the scene."""
