"""Draw the gallery of docs/restoration.md, from photographs that scikit-image ships.

    python -m benchmarks.restoration.gallery [docs/images/restoration-gallery.jpg]

The astronaut is NASA's and in the public domain. The coffee (Rachel Michetti), the cat (Stéfan van
der Walt) and the cameraman (Lav Varshney) are CC0.
"""

import io
import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import mixtura as mx
from benchmarks.restoration import damage
from mixtura.io.images.sheet import draw_sheet

SIDE = 224


def crop(image, top, left, margin=0):
    return image[top - margin : top + SIDE + margin, left - margin : left + SIDE + margin] / 255


def examples(rng):
    """A title, the clean picture, the damaged one as it looks, and the restored one."""
    face, cup = crop(data.astronaut(), 20, 110), crop(data.coffee(), 100, 200)
    cat, man = crop(data.chelsea(), 50, 120), crop(data.camera(), 50, 140)

    noisy = mx.GaussianNoise(30 / 255).sample(face, rng)
    yield "Gaussian noise", face, noisy, mx.denoise(noisy)

    noisy, clean = damage.camera_shot(cup, rng)
    yield "Camera noise", clean, noisy, mx.denoise(noisy)

    counts = rng.poisson(12 * man).astype(float)
    yield "Photon counts", man, counts / 12, mx.denoise(counts) / 12

    blur, noise = mx.Blur.motion(15, 45), mx.GaussianNoise(0.01)
    margin = len(blur.psf) // 2
    blurred = noise.sample(blur.apply(crop(data.astronaut(), 20, 110, margin)), rng)
    yield "Motion blur", face, blurred, mx.deblur(blurred, blur)

    text = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(text).text(
        (4, 4), "Written all over the cat\n" * 9, 1, ImageFont.load_default(20)
    )
    holes = np.asarray(text)
    yield "Writing", cat, np.where(holes[..., None], 1, cat), mx.inpaint(cat, holes)

    small = damage.resized(face, 0.5)
    yield "Bicubic x2", face, damage.resized(small, 2), mx.upscale(small, 2)

    file = damage.compressed(cup, 8)
    yield (
        "JPEG, quality 8",
        cup,
        np.asarray(Image.open(io.BytesIO(file))) / 255,
        mx.dejpeg(file) / 255,
    )

    bayer = mx.Bayer("RGGB")
    raw = bayer.apply(cat)
    yield "Bayer mosaic", cat, bayer.adjoint(raw), mx.demosaic(raw, "RGGB")

    mask = mx.Mask(rng.random((SIDE, SIDE)) < 0.4)
    seen = mask.apply(noise.sample(blur.apply(crop(data.camera(), 50, 140, margin)), rng))
    yield "Blur, holes, noise", man, seen, blur.crop(mx.restore(seen, mask @ blur, noise))

    mask = mx.Mask(rng.random((SIDE, SIDE)) < 0.8)
    yield "80% missing", cup, mask.apply(cup), mx.inpaint(cup, mask.missing)


def panel(title, clean, image):
    shown = np.broadcast_to(np.atleast_3d(damage.to_bytes(image)), (SIDE, SIDE, 3))
    return f"{title}: {damage.psnr(clean, image):.1f} dB", np.ascontiguousarray(shown)


if __name__ == "__main__":
    panels = []
    for title, clean, damaged, restored in examples(np.random.default_rng(0)):
        panels += [panel(title, clean, damaged), panel("Restored", clean, restored)]
    sheet = draw_sheet([panels[start : start + 4] for start in range(0, len(panels), 4)])
    path = sys.argv[1] if len(sys.argv) > 1 else "docs/images/restoration-gallery.jpg"
    Image.fromarray(sheet.pixels).save(path, quality=80, subsampling=0, optimize=True)
