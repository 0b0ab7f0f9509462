import json
import math
import pickle
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle_attention import squares, write_backbone, write_files
from sklearn.exceptions import ConvergenceWarning

import mixtura as mx
from mixtura.attention.backbone import Backbone
from mixtura.attention.captions import captioned, corpus_bleu, read_captions, words_of

X, Y = squares(48)
NEW, TRUTH = squares(6, seed=1)


def small(backbone, **options):
    sizes = {"image_size": 48, "hidden_size": 16, "batch_size": 16, "learning_rate": 0.03}
    return mx.AttentionCaptioner(
        backbone, **{**sizes, "max_epochs": 1, "random_state": 0, **options}
    )


@pytest.fixture(scope="module")
def trained(backbone):
    return small(backbone, max_epochs=25).fit(X, Y)


def test_it_learns_to_describe_new_images(trained):
    assert trained.predict(NEW) == TRUTH
    assert trained.predict(NEW[4:5] / 255) == TRUTH[4:5]
    assert trained.score(NEW, [[text.title() + ".", "a box"] for text in TRUTH]) == pytest.approx(
        100
    )
    assert trained.history_[-1]["validation_error"] < 0.1


def test_the_variational_bound_learns_too(backbone):
    options = {"method": "variational", "inference_network": False, "exploration": True}
    assert small(backbone, max_epochs=25, **options).fit(X, Y).predict(NEW) == TRUTH


def test_each_word_has_a_glimpse_inside_the_image(trained):
    for windows in trained.glimpses(NEW):
        assert windows.shape == (5, 4)
        assert (windows[:, :2] - windows[:, 2:] / 2 > -1e-9).all()
        assert (windows[:, :2] + windows[:, 2:] / 2 < np.array([32, 40]) + 1e-9).all()


def test_a_run_resumes_to_the_same_model(backbone, tmp_path):
    unbroken = small(backbone, max_epochs=2).fit(X, Y, validation_data=(NEW, TRUTH))
    model = small(backbone, max_epochs=2, checkpoint=tmp_path / "run", max_time=1e-9)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, Y, validation_data=(NEW, TRUTH))
    model.set_params(max_time=None).fit(X, Y, validation_data=(NEW, TRUTH))
    assert model.history_[-1]["validation_error"] == unbroken.history_[-1]["validation_error"]


def test_a_failed_refit_keeps_the_earlier_fit(trained):
    model = pickle.loads(pickle.dumps(trained)).set_params(learning_rate=1e30)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(255 - X[:8], ["other words"] * 8)
    assert model.predict(NEW) == TRUTH


def test_one_blank_image_is_enough_to_train(backbone):
    blank = np.zeros((1, 5, 5), np.uint8)
    assert small(backbone, max_epochs=30).fit(blank, ["night"]).predict(blank) == ["night"]


def test_cached_features_are_reused_and_mended(backbone, tmp_path, monkeypatch):
    network = Backbone(backbone, 48, torch.device("cpu"), tmp_path)
    expected = network(list(X[:3]))
    first, *_ = entries = list(tmp_path.glob("*/*"))
    assert len(entries) == 3
    first.write_bytes(b"cut short")
    computed, run = [], network._run
    monkeypatch.setattr(network, "_run", lambda images: computed.append(len(images)) or run(images))
    for _ in range(2):
        for found, wanted in zip(network(list(X[:3])), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-2)
    assert computed == [1]


def test_a_saved_model_needs_its_own_backbone(trained, backbone, tmp_path):
    trained.save(tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(mx.load(tmp_path / "model")))
    assert loaded.predict(NEW) == TRUTH
    moved = shutil.copytree(backbone, tmp_path / "moved")
    assert loaded.set_params(backbone=moved).predict(NEW) == TRUTH
    with pytest.raises(ValueError, match="not the backbone"):
        loaded.set_params(backbone=write_backbone(tmp_path / "other", seed=1)).predict(NEW)
    with pytest.raises(OSError, match="does not exist"):
        loaded.set_params(backbone=tmp_path / "gone").predict(NEW)


def test_a_backbone_must_be_convolutional(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=48,
    )
    transformers.ViTModel(config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not a convolutional network"):
        small(tmp_path).fit(X, Y)


def test_the_first_format_still_opens(saved, backbone):
    for version in 1, 3:
        model = mx.load(saved / f"AttentionCaptioner-v{version}.mixtura")
        assert model.set_params(backbone=backbone).predict(NEW) == TRUTH


@pytest.mark.parametrize(
    "data",
    [
        'a.jpg#0\tA café , "open\na.jpg#1\tTwo dogs .\n'.encode(),
        'image,caption\r\na.jpg,"A café, ""open"\r\n\r\na.jpg,Two, dogs\r\n'.encode("utf-8-sig"),
        'id,image,caption,by\n1,a.jpg,"A café, open",Al\n2,a.jpg,Two dogs,Bo\n'.encode(),
        "caption,file\nA café open,a.jpg\nTwo dogs,a.jpg\n".encode(),
        "a.jpg;A café, open\n./a.jpg;Two dogs".encode("cp1252"),
        "a.jpg\tA cafe\u0301 open\r\na.jpg\tTwo dogs\r\na.jpg\t\r\n".encode("utf-16"),
    ],
)
def test_caption_files_as_people_save_them(tmp_path, data):
    (tmp_path / "captions").write_bytes(data)
    found = read_captions(tmp_path / "captions")["a.jpg"]
    assert list(map(words_of, found)) == [["a", "café", "open"], ["two", "dogs"]]


@pytest.mark.parametrize(
    "text",
    [
        'a.jpg,"One dog\nb.jpg,Two cats\nc.jpg,"Three, mice"\n',
        'a.jpg,"One\ndog"\nb.jpg,Two" cats\nc.jpg,"Three\n\nmice\n',
        'caption,file\n"One dog,a.jpg\n"Two\ncats",b.jpg\nThree mice,c.jpg\n',
    ],
)
def test_an_unclosed_quote_takes_no_other_images_caption(tmp_path, text):
    (tmp_path / "captions").write_text(text)
    found = read_captions(tmp_path / "captions")
    words = [" ".join(words_of(*found[f"{name}.jpg"])) for name in "abc"]
    assert words == ["one dog", "two cats", "three mice"]


def test_captions_in_another_code_page_are_refused(tmp_path):
    (tmp_path / "captions").write_bytes("a.jpg,犬が公園で走っています\n".encode("shift_jis"))
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_captions(tmp_path / "captions")


@pytest.mark.parametrize("change", [{"depths": [2, 1]}, {"hidden_sizes": [8, 16]}], ids=str)
def test_a_backbone_whose_weights_do_not_match_is_refused(tmp_path, backbone, change):
    config = shutil.copytree(backbone, tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ValueError, match="do not match"):
        small(config.parent).fit(X, Y)


def test_other_columns_are_not_taken_for_the_caption(tmp_path):
    (tmp_path / "captions").write_text("image,en,de\na.jpg,a dog,ein Hund\n")
    with pytest.raises(ValueError, match="name one of them caption"):
        read_captions(tmp_path / "captions")


def test_captions_are_matched_to_files_by_the_ends_of_their_paths(tmp_path):
    paths = write_files(tmp_path, X[:3], ["one", "two", "two"])
    (file := tmp_path / "captions.csv").write_text("two\\001.png,b\n000.png,a\nlost.png,c\n")
    with pytest.warns(UserWarning, match="no caption"):
        assert captioned(tmp_path, file) == (paths[:2], [[["a"]], [["b"]]])
    shutil.copy(paths[0], tmp_path / "two")
    with pytest.raises(ValueError, match="could be"):
        captioned(tmp_path, file)


@pytest.mark.parametrize(
    ("captions", "message"),
    [(["a"], "captions for 1"), (["a", "?!"], "image 1 has no caption"), (["a", math.nan], "text")],
)
def test_bad_captions_are_named(captions, message):
    with pytest.raises(ValueError, match=message):
        captioned(X[:2], captions)


@given(st.text())
def test_a_predicted_caption_splits_into_its_own_words(text):
    words = words_of(text)
    assert words_of(" ".join(words)) == words


def test_words_keep_their_marks():
    assert words_of("The dog's T-shirt - कुत्ता!") == ["the", "dog's", "t-shirt", "कुत्ता"]


def test_bleu_matches_a_count_by_hand():
    references = [[list("abcde"), list("xyzzzzz")], [list("pqr")]]
    # 5 of 6 words and 3 of 4 pairs match, and the closest references have 8 words.
    expected = 100 * math.exp(1 - 8 / 6) * math.sqrt(5 / 6 * 3 / 4)
    assert corpus_bleu(["a b c d", "p w"], references, order=2) == pytest.approx(expected)
