"""Segment customers from a table of amounts, counts and categories, with gaps in it."""

import numpy as np
import pandas as pd

import mixtura as mx

# Made-up customers of three kinds. For your own: customers = pd.read_csv("customers.csv")
rng = np.random.default_rng(0)
kind = rng.choice(3, 2000, p=[0.5, 0.3, 0.2])
usual_channel = np.array(["shop", "app", "web"])[kind]
customers = pd.DataFrame(
    {
        "age": rng.normal(np.array([55, 28, 41])[kind], 6).round(),
        "basket": rng.normal(np.array([45, 25, 95])[kind], np.array([10, 6, 18])[kind]).round(2),
        "orders": rng.poisson(np.array([4, 15, 7])[kind]),
        "channel": np.where(rng.random(2000) < 0.8, usual_channel, "phone"),
        "member": rng.random(2000) < np.array([0.2, 0.4, 0.9])[kind],
    }
)
customers.loc[rng.random(2000) < 0.1, "age"] = np.nan

# Words and yes/no answers are categories by default. A count has to be named.
selection = mx.select_mixture(customers, range(1, 6), columns={"orders": "count"}, random_state=0)
model = selection.best_estimator_
print(model.profile())

segments = model.predict(customers)
customers.assign(segment=segments).to_csv("segments.csv", index=False)
mx.plot(model, customers).savefig("customers.png", dpi=80)
