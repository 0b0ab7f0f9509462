"""The solver behind every task."""
