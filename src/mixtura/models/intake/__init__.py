"""From what a user passes as data to checked rows and weights."""
