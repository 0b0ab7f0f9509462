"""The protocol that the coreset benchmarks share.

Rows are shuffled and standardised, 80% are fitted on, and every fit has the variance floor 1e-3.
A model's loss is the held-out mean log-likelihood of the best of five full fits, less its own.
"""

import warnings

import numpy as np

import mixtura as mx
from benchmarks.common import data_folder

FLOOR = 1e-3
SEEDS = range(9)

# Ties and near-constant columns in these tables are reported by every fit.
warnings.simplefilter("ignore", UserWarning)


def plane_mixture():
    """150 components in the plane, of very unequal weight: the stand-in for the Higgs table."""
    rng = np.random.default_rng(0)
    weights = np.arange(1, 151) ** -1.5
    angles = rng.uniform(0, np.pi, 150)
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    roots = turns.transpose(2, 0, 1) * np.exp(rng.uniform(np.log(0.1), np.log(3), (150, 1, 2)))
    return mx.Mixture(weights / weights.sum(), rng.uniform(0, 100, (150, 2)), roots @ roots.mT)


def split(name):
    """The float32 rows to fit on, and those held out."""
    if name == "plane":
        # No fit has this seed. One that had would draw its sample in step with the labels.
        X = plane_mixture().sample(11_000_000, 1000)[0]
    else:
        from pyarrow import parquet

        table = parquet.read_table(data_folder() / "tables" / f"{name}.parquet")
        X = np.column_stack([table[column] for column in table.column_names if column != "label"])
        X = np.random.default_rng(0).permutation(X.astype(np.float64))
    X = ((X - X.mean(0)) / X.std(0)).astype(np.float32)
    return np.split(X, [int(0.8 * len(X))])


def model(k, seed, **options):
    return mx.GaussianMixture(k, reg_covar=FLOOR, random_state=seed, **options)


def on_coreset(X, k, size, seed, passes=0, **options):
    return model(k, seed, coreset_size=size, refine_passes=passes, **options).fit(X)


def on_uniform_sample(X, k, size, seed, passes=0, **options):
    """The control: as many rows, drawn evenly, and then the same exact passes."""
    rows = np.random.default_rng(seed).choice(len(X), size, replace=False)
    fit = model(k, seed, **options).fit(X[rows])
    return refined(fit, X, passes) if passes else fit


def refined(fit, X, passes):
    """Further iterations on all the rows, which are what `refine_passes` adds."""
    return fit.set_params(warm_start=True, coreset_size=None, max_iter=passes).fit(X)


def best_full_score(train, test, k):
    return max(model(k, seed).fit(train).score(test) for seed in range(5))


def loss(fit, test, best):
    """The median loss in nats of ``fit(seed)``."""
    return best - float(np.median([fit(seed).score(test) for seed in SEEDS]))


def shown(nats, best):
    return f"{nats / abs(best):.1%} ({nats:.3f})"
