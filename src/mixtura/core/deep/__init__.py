"""Deep Gaussian mixtures (van den Oord and Schrauwen, 2014), and their EM."""
