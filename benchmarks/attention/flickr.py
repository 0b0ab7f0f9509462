"""Train a captioner on Flickr8k's official split, and print BLEU-1 to BLEU-4.

    python -m benchmarks.attention.flickr wake-sleep --out runs

"variational" is the paper's own comparison, and "no-glimpses" sees only each image's average
features. The first run fills runs/features, about 700 MB. A stopped run resumes when
repeated.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import mixtura as mx
from benchmarks.common import data_folder, print_table
from mixtura.attention.captions import captioned, corpus_bleu

VARIANTS = {
    "wake-sleep": {},
    "variational": {"method": "variational", "inference_network": False, "exploration": True},
    "no-glimpses": {"inference_network": False},
}
RESAMPLES = 100


class WithoutGlimpses(mx.AttentionCaptioner):
    """The same captioner, to which every glimpse shows nothing."""

    def _build(self):
        network = super()._build()
        for weight in network.values.requires_grad_(False).parameters():
            weight.zero_()
        return network


def split(name, count):
    """The image files of "train", "dev" or "test", and the file of all the captions."""
    folder = data_folder() / "flickr8k"
    names = (folder / f"Flickr_8k.{name}Images.txt").read_text().split()
    return [folder / "images" / name for name in names[:count]], folder / "Flickr8k.token.txt"


def standard_error(captions, references):
    """Of BLEU-4, by the bootstrap over images."""
    draws = np.random.default_rng(0).integers(len(captions), size=(RESAMPLES, len(captions)))
    resampled = (([captions[i] for i in rows], [references[i] for i in rows]) for rows in draws)
    return np.std([corpus_bleu(*each) for each in resampled], ddof=1)


def bleu_row(model, name, count):
    images, references = captioned(*split(name, count))
    captions = model.predict(images)
    scores = [corpus_bleu(captions, references, order) for order in (1, 2, 3, 4)]
    return [name, *(f"{score:.1f}" for score in [*scores, standard_error(captions, references)])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("--backbone", default="microsoft/resnet-50")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--splits", nargs="+", default=["dev", "test"])
    parser.add_argument("--images", type=int, help="the most of each split, for a trial")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    kind = WithoutGlimpses if given.variant == "no-glimpses" else mx.AttentionCaptioner
    model = kind(
        given.backbone,
        cache_dir=given.out / "features",
        max_epochs=given.epochs,
        checkpoint=given.out / f"flickr-{given.variant}.checkpoint",
        random_state=0,
        verbose=True,
        **VARIANTS[given.variant],
    )
    model.fit(*split("train", given.images), validation_data=split("dev", given.images))
    model.save(given.out / f"flickr-{given.variant}.mixtura")
    print(f"{time.process_time() / 60:.1f} processor minutes\n")
    rows = (bleu_row(model, name, given.images) for name in given.splits)
    print_table(["split", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "its standard error"], rows)


if __name__ == "__main__":
    main()
