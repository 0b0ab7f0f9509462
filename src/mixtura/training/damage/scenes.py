"""Clean scenes: photographs, what microscopes and telescopes see, and what people draw."""

import functools
import math
import string

import numpy as np
import scipy
from PIL import Image, ImageDraw, ImageFont

from mixtura.imaging.operators.blur import Blur
from mixtura.training.damage.draws import (
    blurred,
    by_channel,
    chance,
    log_uniform,
    luma,
    pick,
    resized,
    smooth_field,
    white,
)

_LETTERS = list(
    3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 18 * " " + ".,"
)


def photograph(rng: np.random.Generator, tile: np.ndarray) -> np.ndarray:
    """`tile` with another exposure, contrast and colour balance."""
    scene = tile * rng.uniform(0.8, 1) + rng.uniform(0, 0.08)
    if chance(rng, 0.3):
        scene = scene.clip(0) ** log_uniform(rng, 0.7, 1.6)
    if chance(rng, 0.2):
        scene = scene * by_channel(rng, 0.5, 1, len(scene))
    if chance(rng, 0.2):
        contrast = log_uniform(rng, 0.2, 0.9)
        scene = contrast * scene + (1 - contrast) * rng.random()
    return scene.clip(0, 1)


def softened(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """As a lens shows it to a fine sensor. Published photographs are reduced, and crisp."""
    if chance(rng, 0.4):
        return blurred(scene, rng.uniform(0.4, 1.6))
    zoom = log_uniform(rng, 1.15, 8)
    height, width = (max(2, round(side / zoom)) for side in scene.shape[1:])
    top = rng.integers(scene.shape[1] - height + 1)
    left = rng.integers(scene.shape[2] - width + 1)
    part = scene[:, top : top + height, left : left + width]
    return resized(part, scene.shape[1:], Image.Resampling.BICUBIC).clip(0, 1)


def harsh(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Sharpened, or reduced with no care for aliasing. Its texture is as fine as white noise."""
    if chance(rng, 0.4):
        detail = scene - blurred(scene, rng.uniform(0.5, 1))
        return (scene + log_uniform(rng, 0.7, 3) * detail).clip(0, 1)
    height, width = scene.shape[1:]
    factor = rng.uniform(1.3, 2.5)
    method = Image.Resampling.BOX if chance(rng, 0.6) else Image.Resampling.NEAREST
    small = resized(scene, (round(height / factor), round(width / factor)), method)
    growth = (0, 0), (0, height - small.shape[1]), (0, width - small.shape[2])
    return np.pad(small, growth, "symmetric")


def patterned(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """With tiles, cloth, fur or foliage on its surfaces. Unlike noise, they vary and have edges."""
    shape = scene.shape[1:]
    make = pick(rng, {_foliage: 2, _weave: 4, _fibres: 5})
    texture = make(rng, shape)
    if make is not _fibres or chance(rng, 0.4):
        surface = blurred(luma(scene), 1.5) + rng.uniform(0, 0.2) * smooth_field(rng, shape, 4)
        cut = np.quantile(surface[:, ::4, ::4], rng.uniform(0.25, 0.75))
        texture *= surface < cut if chance(rng, 0.7) else surface > cut
    elif chance(rng, 0.5):  # A close-up of one coat.
        scene = blank(rng, scene)
    return (scene + log_uniform(rng, 0.05, 0.35) * texture * (scene + 0.15)).clip(0, 1)


def with_lawn(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """With grass, sand or gravel over most of it. Only the rest shows that this is not noise."""
    shape = scene.shape[1:]
    widths = 0, *rng.uniform(0, 1.3, 2)
    blades = scipy.ndimage.gaussian_filter(white(rng, (1, *shape)), widths)
    clumps = blurred(white(rng, (1, *shape)), rng.uniform(1.5, 4))
    tints = blurred(white(rng, scene.shape), rng.uniform(0.8, 2))
    texture = blades / blades.std()
    texture = texture + rng.uniform(0, 0.7) * clumps / clumps.std()
    texture = texture + rng.uniform(0, 0.35) * tints / tints.std()
    texture *= np.exp(rng.uniform(0, 0.3) * smooth_field(rng, shape, int(rng.integers(4, 30))))
    ground = blurred(scene, rng.uniform(2, 10))
    lawn = ground + log_uniform(rng, 0.02, 0.2) * texture * (ground + 0.15)

    field = smooth_field(rng, shape, int(rng.integers(2, 7)))
    edge = np.quantile(field[:, ::4, ::4], log_uniform(rng, 0.04, 0.4))
    cover = (0.5 + (field - edge) / field.std() * log_uniform(rng, 1.5, 30)).clip(0, 1)
    return (scene + cover * (lawn - scene)).clip(0, 1).astype(np.float32)


def _foliage(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    leaves = blurred(white(rng, (1, *shape)), rng.uniform(0, 0.8))
    return leaves / leaves.std() * np.exp(0.5 * smooth_field(rng, shape, int(rng.integers(20, 60))))


def _weave(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """One or two sets of wavy lines, down to the finest that pixels can hold."""
    rows, columns = np.indices(shape, np.float32) + rng.uniform(0, 6) * smooth_field(rng, shape, 4)
    weave = np.zeros((1, *shape), np.float32)
    for _ in range(rng.integers(1, 3)):
        angle = rng.uniform(0, math.pi)
        along = math.cos(angle) * rows + math.sin(angle) * columns
        weave += np.cos(2 * math.pi / log_uniform(rng, 1.4, 6) * along)
    return weave


def _fibres(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Short streaks, whose direction and contrast change from tuft to tuft."""
    fur = np.zeros((1, *shape), np.float32)
    for _ in range(rng.integers(2, 6)):
        streak = Blur.motion(rng.uniform(5, 15), rng.uniform(0, 180))
        tufts = np.exp(rng.uniform(0.5, 1.2) * smooth_field(rng, shape, int(rng.integers(6, 20))))
        fur += _convolved(white(rng, fur.shape), streak) * tufts
    fur = blurred(fur, rng.uniform(0, 0.7))
    return fur / fur.std()


def _convolved(picture: np.ndarray, blur: Blur) -> np.ndarray:
    growth = [(side // 2, (side - 1) // 2) for side in blur.psf.shape]
    padded = np.pad(picture, [(0, 0), *growth], "reflect")
    return scipy.signal.fftconvolve(padded, blur.psf[None].astype(np.float32), "valid", (1, 2))


def pixel_art(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Squares of a few colours: an icon, a chart or a code."""
    channels, height, width = scene.shape
    side = int(rng.integers(2, 9))
    shades = luma(scene)[0, ::side, ::side]
    if chance(rng, 0.3):
        shades = (
            np.indices(shades.shape).sum(0) % 2 if chance(rng, 0.4) else rng.random(shades.shape)
        )
    palette = np.hstack([_ink(rng, channels)[..., 0] for _ in range(rng.integers(2, 12))])
    squares = palette[:, np.rint(shades * (palette.shape[1] - 1)).astype(int)]
    return squares.repeat(side, 1).repeat(side, 2)[:, :height, :width]


def shaken(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Smeared along a line, or out of focus. That is no noise, and must stay."""
    if chance(rng, 0.6):
        blur = Blur.motion(log_uniform(rng, 4, 24), rng.uniform(0, 180))
    else:
        blur = Blur.disc(log_uniform(rng, 1.5, 7))
    return _convolved(scene, blur).clip(0, 1)


def blank(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """A wall, a sky or a calibration frame: flat, or with the faintest trace of `scene`."""
    trace = log_uniform(rng, 0.003, 0.15) * blurred(scene, rng.uniform(0, 4))
    return scene.mean((1, 2), keepdims=True) * 0.8 + trace


def page_of_print(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Lines of small print from edge to edge, which leave no calm place to judge the noise by."""
    channels, height, width = scene.shape
    canvas = Image.new("L", (width, height))
    pen = ImageDraw.Draw(canvas)
    size = int(rng.integers(8, 18))
    for top in range(-3, height, round(size * rng.uniform(1.1, 1.6))):
        pen.text((-3, top), "".join(rng.choice(_LETTERS, 3 * width // size)), 255, font(size))
    cover = blurred(np.asarray(canvas, np.float32)[None] / 255, rng.uniform(0, 0.8))
    paper = rng.uniform(0.7, 1) * by_channel(rng, 0.85, 1, channels)
    return paper + cover * (rng.uniform(0, 0.3) - paper)


def glowing(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Only the brightest parts, on a dark ground, as fluorescence shows a specimen."""
    cut = np.quantile(scene[:, ::4, ::4], rng.uniform(0.1, 0.95))
    light = blurred((scene - cut).clip(0) ** rng.uniform(1, 2), rng.uniform(0.4, 1.5))
    return _on_a_dark_ground(rng, light)


def filaments(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Curved threads, membranes and blobs in a haze, shaded by `scene`."""
    field = smooth_field(rng, scene.shape[1:], int(rng.integers(4, 30)))
    level = rng.uniform(0, 2)
    if chance(rng, 0.6):
        shapes = np.exp(-(((field - level) / log_uniform(rng, 0.03, 0.3)) ** 2))
    else:
        shapes = (field > level).astype(np.float32)
    light = blurred(shapes * (scene + rng.uniform(0, 1)), rng.uniform(0.6, 2))
    return _on_a_dark_ground(rng, light + rng.uniform(0, 1) * blurred(light, 5))


def stars(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Points of light of very unequal brightness, over a faint nebula."""
    channels, height, width = scene.shape
    count = int(log_uniform(rng, 5, 600))
    fluxes = 10 ** rng.uniform(-2.5, 0, count) * rng.uniform(0.6, 1, (channels, count))
    sky = np.zeros_like(scene)
    sky[:, rng.integers(height, size=count), rng.integers(width, size=count)] = fluxes
    sky = blurred(sky, rng.uniform(0.8, 2.5))
    nebula = log_uniform(rng, 0.002, 0.2) * blurred(scene, 2)
    return _on_a_dark_ground(rng, sky / sky.max() + nebula)


def _on_a_dark_ground(rng: np.random.Generator, light: np.ndarray) -> np.ndarray:
    ground = log_uniform(rng, 0.002, 0.12)
    return ground + (1 - ground) * light / (light.max() + 1e-6)


def screenshot(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Flat panels, one of which may show `scene`, under text and lines."""
    channels, height, width = scene.shape
    page = np.zeros_like(scene) + _ink(rng, channels)
    for _ in range(rng.integers(6)):
        top, bottom = np.sort(rng.integers(height, size=2))
        left, right = np.sort(rng.integers(width, size=2))
        panel = np.s_[:, top:bottom, left:right]
        page[panel] = scene[panel] if chance(rng, 0.25) else _ink(rng, channels)
    for _ in range(rng.integers(1, 4)):
        cover, ink = marks(rng, page.shape, int(log_uniform(rng, 3, 24)))
        page += cover * (ink - page)
    return page


def marks(
    rng: np.random.Generator, shape: tuple[int, ...], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Thin lines, bars, rings and words: how much of each pixel they cover, and their colour."""
    channels, height, width = shape
    canvas = Image.new("L", (width, height))
    pen = ImageDraw.Draw(canvas)
    pen.fontmode = "L" if chance(rng, 0.75) else "1"
    letters = font(int(log_uniform(rng, 8, 26)))
    for _ in range(count):
        x, y = rng.integers((width, height))
        dx, dy = rng.integers(-width // 2, width // 2, 2)
        thickness = int(rng.choice([1, 1, 1, 2, 4]))
        kind = rng.integers(7)
        if kind == 0:
            pen.line((x, y, x + dx, y + dy), 255, thickness)
        elif kind == 1:
            pen.line((x, y, x + dx, y) if chance(rng, 0.5) else (x, y, x, y + dy), 255, thickness)
        elif kind == 2:
            pen.ellipse((x, y, x + abs(dx) // 2, y + abs(dx) // 2), outline=255, width=thickness)
        else:
            pen.text((x - width // 4, y), "".join(rng.choice(_LETTERS, 16)), 255, letters)
    return np.asarray(canvas, np.float32)[None] / 255, _ink(rng, channels)


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _ink(rng: np.random.Generator, channels: int) -> np.ndarray:
    """A colour, which is often a pure one or a grey."""
    colour = by_channel(rng, 0, 1, channels)
    if chance(rng, 0.4):
        colour = luma(colour) + 0 * colour
    return colour.round() if chance(rng, 0.5) else colour
