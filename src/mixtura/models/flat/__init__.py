"""What every flat mixture does as an estimator, whatever its family."""
