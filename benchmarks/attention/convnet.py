"""The convolutional network that attention is compared with.

It has the attention classifier's batch size, optimiser and schedule.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

BATCH = 64


def convnet(widths, classes):
    """Layers of stride 2, and then the maximum over the image."""
    layers = []
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        size = 5 if depth == 0 else 3
        convolution = nn.Conv2d(inputs, outputs, size, 2, size // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    head = [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    network = nn.Sequential(*layers, *head)
    return network.to(memory_format=torch.channels_last)


def as_input(images):
    pixels = torch.from_numpy(images).reshape(*images.shape[:3], -1)
    return pixels.permute(0, 3, 1, 2) / 255


@torch.no_grad()
def predict(network, images):
    network.eval()
    size = max(1, BATCH * 100 * 100 // images[0].size)
    batches = (as_input(images[start : start + size]) for start in range(0, len(images), size))
    return torch.cat([network(batch).argmax(1) for batch in batches]).numpy()


def fit(network, images, labels, epochs):
    rng = np.random.default_rng(0)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.05)
    orders = (rng.permutation(len(images)) for _ in range(epochs))
    batches = [order[at : at + BATCH] for order in orders for at in range(0, len(order), BATCH)]
    for step, rows in enumerate(batches):
        rate = 0.003 * min(1, (step + 1) / 50) * (1 - step / len(batches))
        optimizer.param_groups[0]["lr"] = rate
        logits = network(as_input(images[rows]))
        optimizer.zero_grad()
        truth = torch.from_numpy(labels[rows]).long()
        nn.functional.cross_entropy(logits, truth).backward()
        optimizer.step()
    return network
