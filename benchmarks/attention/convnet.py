"""Train a small convolutional network on translated and scaled MNIST, for comparison.

    python -m benchmarks.attention.convnet --epochs 1 --out runs

It has the attention classifier's data, batch size, optimiser and schedule.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.attention.digits import held_out_set, scaled, training_set

BATCH = 64


def convnet(widths=(1, 16, 32, 64, 96, 96), classes=10):
    """By default, five layers that see 65 pixels across; and then the maximum over the image."""
    layers = []
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        size, stride = 5 if depth == 0 else 3, 1 if depth == 4 else 2
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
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


def fit(network, images, labels, epochs, device="cpu", transform=lambda images, rng: images):
    rng = np.random.default_rng(0)
    network = network.to(device)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.05)
    orders = (rng.permutation(len(images)) for _ in range(epochs))
    batches = [order[at : at + BATCH] for order in orders for at in range(0, len(order), BATCH)]
    for step, rows in enumerate(batches):
        rate = 0.003 * min(1, (step + 1) / 50) * (1 - step / len(batches))
        optimizer.param_groups[0]["lr"] = rate
        logits = network(as_input(transform(images[rows], rng)).to(device))
        optimizer.zero_grad()
        truth = torch.from_numpy(labels[rows]).long().to(device)
        nn.functional.cross_entropy(logits, truth).backward()
        optimizer.step()
    return network.cpu()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    start = time.process_time()
    torch.manual_seed(0)
    network = fit(convnet(), *training_set("scaled")[:2], given.epochs, given.device, scaled)
    seconds = time.process_time() - start
    torch.save(network.state_dict(), given.out / f"convnet-{given.epochs}.pt")
    images, labels = held_out_set("scaled")
    error = np.mean(predict(network, images) != labels)
    print(f"test error {error:.2%}, after {seconds:.0f} processor seconds")


if __name__ == "__main__":
    main()
