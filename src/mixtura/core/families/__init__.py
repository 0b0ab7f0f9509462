"""Kinds of component, one a file. `base.Family` is what EM asks of each."""
