import csv
import subprocess
import sys

import numpy as np
import pytest
from oracle_attention import bars, squares, write_backbone, write_files
from PIL import Image

import mixtura as mx

pytest.importorskip("torch")
SMALL = ("--epochs", 1, "--hidden-size", 8)


def test_train_predict_and_show_classes(cli, tmp_path):
    images, labels, _ = bars(6)
    folder, model, picture = tmp_path / "images", tmp_path / "model", tmp_path / "sheet.png"
    files = write_files(folder, images, [f"={label},1" for label in labels])
    options = ("--validation", folder, "--no-inference-network", "--scales", 0.3, 0.5)
    result = cli("attention", "train", folder, "-o", model, *SMALL, *options)
    assert (result.status, result.out) == (0, "")
    assert "effective sample size" in result.err
    loaded = mx.load(model)
    assert (loaded.inference_network, loaded.scales_) == (False, (0.3, 0.5))

    header, *rows = csv.reader(cli("attention", "predict", model, *files).out.splitlines())
    assert header == ["image", "class", "probability"]
    assert [row[1] for row in rows] == [f"'{label}" for label in loaded.predict(images)]

    assert cli("attention", "show", model, *files[:2], "-o", picture).status == 0
    sheet = np.asarray(Image.open(picture))
    assert sheet.shape == (378, 670, 3)
    assert (sheet[:166, :166] == (255, 176, 0)).all(axis=2).any()


def test_train_predict_and_show_captions(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, captions = squares(6)
    files = write_files(tmp_path / "images", images)
    lines = [f"{file.name},{caption}" for file, caption in zip(files, captions, strict=True)]
    (tmp_path / "captions.csv").write_text("\n".join(lines))
    write_backbone(tmp_path / "net")
    options = ("--backbone", "net", "--image-size", 48, "--epochs", 40, "--hidden-size", 32)
    data = ("images", "--captions", "captions.csv", "--learning-rate", 0.03)
    assert cli("attention", "train", *data, "-o", "model", *options).status == 0

    monkeypatch.chdir("images")
    assert cli("attention", "predict", "../model", ".").out.splitlines() == [
        "image,caption",
        *lines,
    ]
    assert cli("attention", "show", "../model", files[0], "-o", "../sheet.png").status == 0
    assert Image.open("../sheet.png").width == 5 * 166 + 6


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train . -o model --captions c.csv", 2, "needs --backbone"),
        ("train . -o model --cache features", 2, "--cache needs --captions"),
        ("train . -o model --checkpoint model", 2, "different files"),
        ("train . -o model --epochs 1.7", 2, "--epochs"),
        ("train . -o model --glimpses 65", 2, "--glimpses must be an integer from 1 to 64"),
        ("train . -o model --samples 1", 2, "--samples must be at least 2"),
        ("predict MODEL", 2, "name the images"),
        ("train . -o lost/model", 1, "No such file"),
        ("train a -o model", 1, "no subfolders"),
        ("train . -o model", 1, "two classes"),
        ("predict a/000.png a", 1, "not a Mixtura model"),
        ("predict MODEL a --backbone b", 1, "no backbone"),
        ("show MODEL a -o a/000.png", 1, "is an input"),
        ("show MODEL a -o sheet.pdf", 1, "format"),
    ],
)
def test_a_mistake_is_one_line(cli, tmp_path, monkeypatch, saved, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "a", bars(1)[0])
    model = saved / "AttentionClassifier-v1.mixtura"
    result = cli("attention", *(model if word == "MODEL" else word for word in arguments.split()))
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert message in result.err


@pytest.mark.parametrize("arguments", [["train", "images", "-o", "model"], ["predict", "m", "i"]])
def test_without_pytorch_it_says_what_to_install(arguments):
    script = "import sys; sys.modules['torch'] = None; from mixtura.cli import main; exit(main())"
    command = [sys.executable, "-c", script, "attention", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: Attention needs torch: pip install 'mixtura[torch]'\n"
