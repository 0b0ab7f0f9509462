"""The mixture of a table whose columns are of several kinds."""
