"""Cluster vectors of many dimensions, and find those that are unlike all the rest."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import mixtura as mx

# The 64 pixels of handwritten digits (Alpaydin and Kaynak, UCI) stand in for a network's
# embeddings, since they can be looked at. For your own: vectors = np.load("embeddings.npy")
digits = load_digits()
varying = digits.data.std(axis=0) > 0  # Three pixels are blank in every picture.
vectors = digits.data[:, varying]

# A full covariance has 1,891 numbers here. A few factors keep the main ways a cluster varies.
model = mx.GaussianMixture(10, covariance_type="factor", n_factors=4, random_state=0)
clusters = model.fit_predict(vectors)
print(f"agreement with the digits' labels: {adjusted_rand_score(digits.target, clusters):.2f}")

densities = model.score_samples(vectors)
typical = [vectors[clusters == k][np.argmax(densities[clusters == k])] for k in range(10)]
rows = {
    "each cluster's mean": model.means_,
    "its most typical member": np.array(typical),
    "the ten least likely vectors": vectors[np.argsort(densities)[:10]],
}
figure, column = plt.subplots(3, figsize=(7, 3.4), layout="constrained")
for axes, (title, shown) in zip(column, rows.items(), strict=True):
    pixels = np.zeros((10, 64))
    pixels[:, varying] = shown
    axes.imshow(np.hstack(pixels.reshape(-1, 8, 8)), cmap="gray_r")
    axes.set_title(title)
    axes.axis("off")
figure.savefig("embeddings.png", dpi=80)
