import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from photographs import as_jpeg, photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageCms
from threadpoolctl import threadpool_info, threadpool_limits

import mixtura as mx
from mixtura._parallel import limited_threads
from mixtura.imaging import pages
from mixtura.io.images import png
from mixtura.io.images.reader import find_images, read_image

CLEAN, COLOUR = photograph(), photograph(colour=True)
NOISY = to_bytes(with_noise(CLEAN))
same = np.testing.assert_array_equal


def save(name, pixels, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name, **options)


def pixels(name):
    with Image.open(name) as image:
        return np.asarray(image)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("in.png", NOISY)


def test_the_noise_is_estimated_reported_and_removed(cli):
    result = cli("restore", "in.png", "out.png", "--sheet", "sheet.png")
    assert (result.status, result.out) == (0, "")
    assert "in.png: found strong fine grain (sigma " in result.err
    same(pixels("out.png"), mx.denoise(NOISY))
    sheet = pixels("sheet.png")[24:88, :, 0]
    same([sheet[:, 8:72], sheet[:, 176:240]], [NOISY, pixels("out.png")])


def test_options_reach_the_library(cli):
    prior = mx.PatchPrior.bundled("grey")
    prior.save("own.mixtura")
    options = "--sigma", 15, "--preset", "fast", "--prior", "own.mixtura"
    assert cli("restore", "in.png", "out.tif", *options).status == 0
    same(tifffile.imread("out.tif"), mx.denoise(NOISY, 15, preset="fast"))
    assert "image's own units" in cli("restore", "in.png", "out.png", "--sigma", 0.08).err


def test_each_kind_of_damage_has_its_option(cli):
    holes = np.eye(64, dtype=bool)
    save("mask.png", holes)
    save("layer.png", np.dstack([0 * NOISY, 255 * holes.astype(np.uint8)]))
    filled = mx.inpaint(NOISY, holes)
    expected = {
        ("--blur", "disc:1.5"): mx.deblur(NOISY, "disc:1.5"),
        ("--mask", "mask.png"): filled,
        ("--mask", "layer.png"): filled,
        ("--scale", 1.5, "--sigma", "auto"): mx.upscale(NOISY, 1.5, None),
        ("--bayer", "GRBG"): mx.demosaic(NOISY, "GRBG"),
    }
    for options, image in expected.items():
        assert cli("restore", "in.png", "out.png", "--overwrite", *options).status == 0
        same(pixels("out.png"), image)


def test_a_clean_picture_gets_a_word_on_what_to_try(cli):
    Image.fromarray(to_bytes(photograph(128, 192))).save("clean.png")
    assert "found no noise" in (err := cli("restore", "clean.png", "out.png").err)
    assert "--sigma" in err


def test_strength_is_the_librarys_and_is_for_denoising(cli):
    assert cli("restore", "in.png", "out.png", "--strength", 0.5).status == 0
    np.testing.assert_array_equal(Image.open("out.png"), mx.denoise(NOISY, strength=0.5))
    for options in (("--strength", -1), ("--strength", 2, "--scale", 2)):
        result = cli("restore", "in.png", "other.png", *options)
        assert (result.status, "--strength" in result.err) == (2, True)


def test_a_jpeg_file_loses_its_blocks_before_it_is_enlarged(cli):
    Image.fromarray(to_bytes(photograph(colour=True))).save("small.jpg", quality=30)
    assert "removed JPEG artefacts" in cli("restore", "small.jpg", "out.png", "--scale", 2).err
    # The command rounds in float32, so a value that lies halfway may go either way.
    in_turn = mx.upscale(mx.dejpeg("small.jpg"), 2, 0)
    np.testing.assert_allclose(pixels("out.png").astype(int), in_turn, atol=1)


def test_options_combine_and_alpha_follows_the_scale(cli):
    save("in.png", np.dstack([NOISY[:16, :20], np.full((16, 20), 77, np.uint8)]))
    save("mask.png", np.eye(16, 20, dtype=bool))
    options = "--scale", 2, "--blur", "gaussian:1", "--mask", "mask.png", "--sigma", 20
    assert cli("restore", "in.png", "out.png", *options).status == 0
    same(pixels("out.png")[..., 1], np.full((32, 40), 77))


def test_a_jpeg_is_treated_for_the_worse_of_its_faults(cli):
    Path("blocky.jpg").write_bytes(as_jpeg(COLOUR, quality=10))
    Path("noisy.jpg").write_bytes(as_jpeg(with_noise(COLOUR), quality=90))
    assert "JPEG artefacts" in cli("restore", "blocky.jpg", "out.png").err
    same(pixels("out.png"), mx.dejpeg("blocky.jpg"))
    assert "found strong" in cli("restore", "noisy.jpg", "out.png", "--overwrite").err
    assert psnr(pixels("out.png") / 255, COLOUR) > psnr(pixels("noisy.jpg") / 255, COLOUR) + 1
    assert "JPEG artefacts" in cli("restore", "noisy.jpg", "out.png", "--overwrite", "--dejpeg").err


def test_sixteen_bit_colour_keeps_its_depth_and_alpha(cli):
    stored = np.dstack([20000 + 20000 * with_noise(COLOUR), 65535 * CLEAN]).astype(np.uint16)
    Path("in.png").write_bytes(imagecodecs.png_encode(stored))
    assert cli("restore", "in.png", "out.png").status == 0
    found = imagecodecs.png_decode(Path("out.png").read_bytes())
    same(found, np.dstack([mx.denoise(stored[..., :3]), stored[..., 3]]), strict=True)


def test_the_estimate_does_not_depend_on_the_number_of_threads(cli, monkeypatch):
    # On some processors BLAS sums in another order when it has more threads.
    def watched(*arguments, estimate=pages.frame_noise):
        threads.update(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )
        return estimate(*arguments)

    threads = set()
    monkeypatch.setattr(pages, "frame_noise", watched)
    with threadpool_limits(2, user_api="blas"):
        assert cli("restore", "in.png", "out.png").status == 0
    assert threads == {1}


def test_profile_and_orientation_are_kept_and_a_mask_is_upright(cli):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[274] = 6
    save("in.png", NOISY[:40], icc_profile=profile, exif=exif)
    save("mask.png", np.eye(64, 40, dtype=bool))
    assert cli("restore", "in.png", "out.png", "--mask", "mask.png").status == 0
    with Image.open("out.png") as image:
        assert (image.info["icc_profile"], image.getexif()[274]) == (profile, 6)
    assert not (np.rot90(pixels("out.png") != NOISY[:40], -1) & ~pixels("mask.png")).any()


def test_every_page_of_a_float_tiff_is_restored(cli):
    stack = np.float32([with_noise(CLEAN, sigma) for sigma in (0.02, 0.05, 0.1)])
    tifffile.imwrite("in.tif", stack, photometric="minisblack")
    assert "page 3: found" in cli("restore", "in.tif", "out.tif").err
    same(tifffile.imread("out.tif"), mx.denoise(stack, channel_axis=None), strict=True)


@pytest.mark.parametrize("name", ["mask.png", "mask.tif", "mask.jpg"])
def test_a_mask_file_marks_the_holes_that_its_array_does(cli, name):
    mask = np.zeros((64, 64), np.uint16 if name == "mask.tif" else np.uint8)
    mask[9:13, 5:50] = 255
    # Lossy compression leaves no way to tell a faint stroke from a ripple.
    mask[30:33, 5:50] = 0 if name == "mask.jpg" else 1
    save(name, mask)
    assert cli("restore", "in.png", "out.png", "--mask", name).status == 0
    same(pixels("out.png"), mx.inpaint(NOISY, mask))


def test_one_bad_file_is_reported_and_the_rest_go_on(cli):
    save("shots/a.png", NOISY)
    save("shots/deeper/c.tif", NOISY)
    Path("shots/b.png").write_bytes(Path("in.png").read_bytes()[:900])
    Path("shots/notes.txt").touch()
    for again in ([], ["--overwrite"]):
        result = cli("restore", "shots", "absent.png", "shots/done", "--sheet", "sheet.png", *again)
        assert result.status == 1
        assert "error: cannot read shots/b.png" in result.err
        assert "restored 2 of 4" in result.err
        assert find_images("shots/done") == [
            Path("shots/done/a.png"),
            Path("shots/done/deeper/c.tif"),
        ]
    assert len(pixels("sheet.png")) > 128


def test_a_glob_goes_to_a_folder_in_the_format_asked_for(cli):
    save("shots/a.png", NOISY)
    save("shots/b.png", NOISY)
    assert cli("restore", "shots/*.png", "done", "--format", "tif").status == 0
    assert sorted(os.listdir("done")) == ["a.tif", "b.tif"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.png", "IN OUT"),
        ("absent.png out.png", "absent.png: No such file"),
        ("cut.png out.png", "truncated"),
        ("notes.txt out.png", "not a PNG"),
        ("in.png out.xyz", "format"),
        ("in.png nowhere/out.png", "no folder"),
        ("in.png in.png", "--overwrite"),
        ("in.png link.png", "--overwrite"),
        ("in.png .", "--overwrite"),
        ("in.png out.png --sheet in.png", "--overwrite"),
        ("in.png out.png --sheet out.png", "both"),
        ("in.png cut.png out.png", "must be a folder"),
        ("in.png other/in.png done", "both be written"),
        ("in.png out.png --sigma -3", "not negative"),
        ("in.png out.png --sigma loud", "sigma"),
        ("in.png out.png --prior notes.txt", "notes.txt"),
        ("in.png out.png --blur wobble:3", "gaussian:SIGMA"),
        ("in.png out.png --mask other/in.png", "shape"),
        ("in.png out.png --scale 0", "factor"),
        ("in.png out.png --dejpeg", "not a JPEG"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cli, arguments, cause):
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:900])
    Path("notes.txt").write_text("not an image")
    Path("link.png").symlink_to("in.png")
    save("other/in.png", NOISY[:9])
    before = sorted(os.listdir())
    result = cli("restore", *arguments.split())
    assert result.status != 0
    assert cause in result.err
    assert result.err.count("\n") == 1
    assert sorted(os.listdir()) == before
    same(pixels("in.png"), NOISY)


@pytest.mark.parametrize(
    "arguments",
    [
        "restore in.png out.png --sigma -3",
        "restore in.png out.png --scale 0",
        "restore in.png out.png --blur disc:0",
        "restore in.png out.png --bayer RGB",
        "restore in.png out.png --sheet sheet.xyz",
        "restore in.png done --format xyz",
        "demo --sigma -1",
        "learn-prior in.png -o prior --components 0",
        "learn-prior in.png -o prior --components 9999",
        "learn-prior in.png -o prior --patches 1.5",
        "learn-prior in.png -o prior --start grey --tune-steps 0",
        "learn-prior in.png -o prior --layers 0,2",
        "learn-prior in.png -o prior --scales 2",
        "learn-prior in.png -o prior --gate-steps -1",
        "learn-prior in.png -o prior --batch-size 0",
        "learn-prior in.png -o prior --seed -1",
    ],
)
def test_a_wrong_value_names_its_flag_and_is_a_wrong_usage(cli, arguments):
    result = cli(*arguments.split())
    assert (result.status, os.listdir()) == (2, ["in.png"])
    assert arguments.split()[-2] in result.err


def test_files_that_need_an_extra_name_it(cli, monkeypatch):
    monkeypatch.setattr("mixtura._extras.installed", lambda module: False)
    save("shots/a.png", NOISY)
    files = {"b.CR3": "raw", "c.heic": "heif", "d.avif": "heif", "e.mp4": "video"}
    for name, extra in files.items():
        Path("shots", name).write_bytes(b"\0\0\0\x18ftyp" + name[2:].encode() + bytes(99))
        assert f"pip install 'mixtura[{extra}]'" in cli("restore", f"shots/{name}", "out.tif").err
    assert "mixtura[heif]" in cli("restore", "in.png", "out.heic").err
    result = cli("restore", "shots", "done", "--sigma", 0)
    assert (result.status, os.listdir("done")) == (0, ["a.png"])
    assert "skipped shots/b.CR3, shots/c.heic, shots/d.avif and 1 more" in result.err
    assert all(f"mixtura[{extra}]" in result.err for extra in files.values())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_too_little_memory_is_not_called_damage():
    blank = Image.new("RGB", (3000, 3000))
    names = ["a.png", "a.jpg", "a.webp", "a.tif", "deep.png"]
    for name in names[:4]:
        blank.save(name, progressive=True, method=0, compression="tiff_adobe_deflate")
    Path("deep.png").write_bytes(imagecodecs.png_encode(np.zeros((3000, 3000, 3), "u2"), level=1))
    script = """if True:
        import resource, sys, imagecodecs, PIL.Image, mixtura.io.images.tiff.reader
        from mixtura.io.images.reader import read_image
        PIL.Image.init(), imagecodecs.png_decode, imagecodecs.deflate_decode
        for megabytes in (10, 45):
            for name in sys.argv[1:]:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
                try:
                    read_image(name)
                except MemoryError:
                    print(name)
    """
    said = subprocess.check_output([sys.executable, "-c", script, *names], text=True)
    assert set(said.split()) == set(names)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_clipped_channel_without_noise_does_not_overflow():
    image = np.where(np.eye(32, dtype=bool)[..., None], 119, 255).repeat(3, axis=2).astype("u1")
    noise = mx.ClippedNoise(mx.GaussianNoise([70, 25, 0]), 119, 255)
    assert mx.denoise(image, noise, preset="fast").min() >= 119


def test_the_input_is_replaced_when_asked(cli):
    assert cli("restore", "in.png", "in.png", "--overwrite").status == 0
    same(pixels("in.png"), mx.denoise(NOISY))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "out.png: No space left"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_a_fault_while_writing_leaves_the_old_file(cli, monkeypatch, fault, message):
    def write_half(file, *_):
        file.write(b"half")
        raise fault

    Path("out.png").write_text("old")
    monkeypatch.setattr(png, "write_with_metadata", write_half)
    result = cli("restore", "in.png", "out.png", "--sigma", 20, "--overwrite")
    assert result.status != 0
    assert message in result.err
    assert sorted(os.listdir()) == ["in.png", "out.png"]
    assert Path("out.png").read_text() == "old"


def test_restoring_imports_nothing_heavy():
    script = (
        "import sys; from mixtura.cli import main; main(['restore', 'in.png', 'out.png']);"
        "print(*{'torch', 'sklearn', 'pyarrow', 'tifffile', 'scipy.signal'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
    assert pixels("out.png").shape == (64, 64)


def test_the_demo_writes_a_sheet_and_shows_a_gain(cli):
    result = cli("demo")
    before, after = (float(line.split()[-2]) for line in result.out.splitlines()[:2])
    assert after > before + 6
    assert pixels("mixtura-demo.png").shape[1] > 2 * 640


@pytest.mark.skipif("MIXTURA_FORMATS" not in os.environ, reason="needs a folder of sample files")
def test_every_sample_file_keeps_what_it_came_with(cli):
    samples = Path(os.environ["MIXTURA_FORMATS"])
    assert cli("restore", samples, "done").status == 0
    for path in find_images(samples):
        source, result = read_image(path), read_image("done" / path.relative_to(samples))
        for a, b in zip(source.pages, result.pages, strict=True):
            for name in ("colour", "orientation", "icc_profile", "alpha"):
                same(getattr(b, name), getattr(a, name), err_msg=f"{name} of {path}")
            assert (b.pixels.shape, b.pixels.dtype) == (a.pixels.shape, a.pixels.dtype), path
            assert psnr(b.rgb(a.value_range()), a.rgb(), 255) > 24, path


def test_files_side_by_side_report_and_come_out_as_they_do_one_by_one(cli, monkeypatch):
    for number in range(7):
        save(f"shots/{number}.png", to_bytes(with_noise(CLEAN, seed=number))[: 64 - 8 * number])
    Path("shots/3.png").write_bytes(b"")
    runs = []
    for threads in (1, 4):
        with limited_threads(threads):
            result = cli("restore", "shots", "out", "--sigma", 0.08, "--overwrite")
        runs.append(
            (result.status, result.err, [p.read_bytes() for p in sorted(Path("out").iterdir())])
        )
    assert runs[0] == runs[1]
    named = re.findall(r"(warning|error): .*?(\d)\.png", result.err)
    assert named == [("error" if n == 3 else "warning", str(n)) for n in range(7)]
