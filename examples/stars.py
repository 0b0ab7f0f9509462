"""Find moving groups of stars whose velocities each have their own measurement error."""

import matplotlib.pyplot as plt
import numpy as np

import mixtura as mx

# Made-up velocities in km/s: two cold streams in a warm disc. Distant stars have large errors.
rng = np.random.default_rng(0)
group = rng.choice(3, 4000, p=[0.5, 0.3, 0.2])
means = np.array([[0, -10], [-40, -20], [10, 5]])
spreads = np.array([[30, 18], [6, 2], [3, 3]])
true = rng.normal(means[group], spreads[group])
sigmas = rng.uniform(1, 15, (4000, 1)) * [1, 1]
measured = rng.normal(true, sigmas)

# The errors are variances, not standard deviations.
model = mx.GaussianMixture(3, random_state=0).fit(measured, errors=sigmas**2)
print("true spreads:", spreads.tolist())
print("fitted:", np.sqrt(np.diagonal(model.covariances_, axis1=1, axis2=2)).round(1).tolist())

# The model describes the true velocities, so its draws are free of the errors.
drawn, _ = model.sample(len(measured))
best_guess = model.deconvolve(measured, errors=sigmas**2).mean

panels = {"measured": measured, "drawn from the fit": drawn, "true": true}
figure, row = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
for axes, (title, stars) in zip(row, panels.items(), strict=True):
    axes.scatter(*stars.T, s=1, color="black", alpha=0.4)
    axes.set(title=title, xlabel="U, km/s", xlim=(-90, 80), ylim=(-65, 45))
row[0].set_ylabel("V, km/s")
figure.savefig("stars.png", dpi=80)
