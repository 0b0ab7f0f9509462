"""Other kinds of mixture, one a file: its density if that is new, and its `MStep`."""
