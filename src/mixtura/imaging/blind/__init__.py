"""Finding a blur that nobody measured."""
