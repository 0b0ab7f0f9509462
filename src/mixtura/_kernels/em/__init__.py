"""The loops that fit and score mixtures of rows."""
