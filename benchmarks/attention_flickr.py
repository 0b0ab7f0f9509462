"""Train a captioner on Flickr8k's official split, and print BLEU-1 to BLEU-4.

    python benchmarks/attention_flickr.py wake-sleep --out runs

The first run fills runs/features, about 700 MB. A stopped run resumes when repeated.
"""

import argparse
import time
from pathlib import Path

from common import data_folder, print_table

import mixtura as mx
from mixtura.attention.captions import captioned, corpus_bleu

VARIANTS = {
    "wake-sleep": {},
    "variational": {"method": "variational", "inference_network": False, "exploration": True},
}


def split(name):
    """The image files of "train", "dev" or "test", and the file of all the captions."""
    folder = data_folder() / "flickr8k"
    names = (folder / f"Flickr_8k.{name}Images.txt").read_text().split()
    return [folder / "images" / name for name in names], folder / "Flickr8k.token.txt"


def bleu_row(model, name):
    images, references = captioned(*split(name))
    captions = model.predict(images)
    return [name, *(f"{corpus_bleu(captions, references, order):.1f}" for order in (1, 2, 3, 4))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("--backbone", default="microsoft/resnet-50")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--splits", nargs="+", default=["dev", "test"])
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    model = mx.AttentionCaptioner(
        given.backbone,
        cache_dir=given.out / "features",
        max_epochs=given.epochs,
        checkpoint=given.out / f"flickr-{given.variant}.checkpoint",
        random_state=0,
        verbose=True,
        **VARIANTS[given.variant],
    )
    model.fit(*split("train"), validation_data=split("dev"))
    model.save(given.out / f"flickr-{given.variant}.mixtura")
    print(f"{time.process_time() / 60:.1f} processor minutes\n")
    rows = (bleu_row(model, name) for name in given.splits)
    print_table(["split", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4"], rows)


if __name__ == "__main__":
    main()
