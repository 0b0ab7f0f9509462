"""Train captioners on Flickr8k's official split, and print their BLEU on its test images.

    python -m benchmarks.attention.flickr wake-sleep variational no-glimpses --out runs

"variational" is the paper's own comparison, and "no-glimpses" sees only each image's average
features. The first run fills runs/features, about 700 MB. A stopped run resumes when repeated.
"""

import argparse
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
RESAMPLES = 50


class WithoutGlimpses(mx.AttentionCaptioner):
    """The same captioner, to which every glimpse shows nothing."""

    def _build(self):
        network = super()._build()
        for weight in network.values.requires_grad_(False).parameters():
            weight.zero_()
        return network


def split(name, share=1.0):
    """The first image files of "train", "dev" or "test", and the file of all the captions."""
    folder = data_folder() / "flickr8k"
    names = (folder / f"Flickr_8k.{name}Images.txt").read_text().split()
    images = [folder / "images" / name for name in names[: round(share * len(names))]]
    return images, folder / "Flickr8k.token.txt"


def resampled_bleu(captions, references):
    """BLEU-4 of bootstrap samples of the images, which are the same for every captioner."""
    draws = np.random.default_rng(0).integers(len(captions), size=(RESAMPLES, len(captions)))
    samples = (([captions[i] for i in rows], [references[i] for i in rows]) for rows in draws)
    return np.array([corpus_bleu(*sample) for sample in samples])


def trained(variant, given):
    kind = WithoutGlimpses if variant == "no-glimpses" else mx.AttentionCaptioner
    model = kind(
        given.backbone,
        image_size=given.image_size,
        cache_dir=given.out / "features",
        max_epochs=given.epochs,
        checkpoint=given.out / f"flickr-{variant}.checkpoint",
        random_state=0,
        verbose=True,
        **VARIANTS[variant],
    )
    return model.fit(*split("train", given.share), validation_data=split("dev", given.share))


def rows(given):
    images, references = captioned(*split("test"))
    resampled = []
    for variant in given.variants:
        model = trained(variant, given)
        captions = model.predict(images)
        resampled.append(resampled_bleu(captions, references))
        scores = [corpus_bleu(captions, references, order) for order in (1, 2, 3, 4)]
        errors = [resampled[-1].std(ddof=1), (resampled[-1] - resampled[0]).std(ddof=1)]
        surprise = min(check["validation_error"] for check in model.history_)
        yield variant, f"{surprise:.3f}", *(f"{figure:.1f}" for figure in scores + errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", choices=VARIANTS, nargs="+")
    parser.add_argument("--backbone", default="microsoft/resnet-50")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--share", type=float, default=1.0, help="of the train and dev images")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    header = ["Captioner", "Dev nats a word", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4"]
    print_table([*header, "Its standard error", "That of its gap to the first"], rows(given))


if __name__ == "__main__":
    main()
