"""Gate a cytometer's cells into populations, beside debris that belongs to none."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mixtura as mx

# Made-up intensities: four populations, one of them rare, and 3% of debris.
rng = np.random.default_rng(0)
centres = np.array([[0.4, 0.4], [3.6, 0.5], [0.5, 3.9], [3.4, 3.4]])
population = rng.choice(4, 20_000, p=[0.25, 0.47, 0.27, 0.01])
levels = centres[population] + rng.normal(0, [0.33, 0.28], (20_000, 2))
population[:600], levels[:600] = -1, rng.uniform(-1, 5.5, (600, 2))
events = pd.DataFrame(150 * np.sinh(levels), columns=["CD4", "CD8"])

# Populations are about Gaussian only on the usual arcsinh scale.
scaled = np.arcsinh(events / 150)
selection = mx.select_mixture(scaled, range(2, 7), background=True, random_state=0)
model = selection.best_estimator_
gates = model.predict(scaled)  # Debris gets -1.
print(model.profile())
print(f"debris: {model.background_weight_:.1%}")

figure, axes = plt.subplots(figsize=(6, 5), layout="constrained")
for gate, cells in scaled.groupby(gates):
    name, colour = ("debris", "silver") if gate < 0 else (f"gate {gate}", f"C{gate}")
    label = f"{name}: {len(cells) / len(scaled):.1%}"
    axes.scatter(cells["CD4"], cells["CD8"], s=2, color=colour, label=label)
axes.set(xlabel="CD4, arcsinh", ylabel="CD8, arcsinh")
axes.legend(markerscale=5, loc="upper right", framealpha=1)
figure.savefig("cells.png", dpi=80)
