"""Run the installed scikit-learn's own tests of its mixtures, with Mixtura's classes swapped in.

Any arguments go to pytest.
"""

import sys
from pathlib import Path

import pytest
import sklearn.mixture

import mixtura

if __name__ == "__main__":
    sklearn.mixture.GaussianMixture = mixtura.GaussianMixture
    sklearn.mixture.BayesianGaussianMixture = mixtura.BayesianGaussianMixture
    tests = Path(sklearn.mixture.__file__).parent / "tests"
    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "-W", "ignore::UserWarning"]
    sys.exit(pytest.main([str(tests), *options, *sys.argv[1:]]))
