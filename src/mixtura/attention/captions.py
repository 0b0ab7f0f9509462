"""Captions as text: their files, their words, and their score."""

import csv
import io
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import charset_normalizer

from mixtura._extras import require
from mixtura._files import PathLike
from mixtura.attention.pictures import Images, Item, image_items, is_path
from mixtura.io.images.reader import FORMATS

#: A caption, or several, for each image; or a file of them.
Captions: TypeAlias = Iterable[str | Iterable[str]] | PathLike

#: The first two tokens of every vocabulary. END also begins a caption.
END, UNKNOWN = 0, 1
MAX_WORDS = 40
_MAX_VOCABULARY = 10_000
_IMAGE_NAME = re.compile(rf'({"|".join(map(re.escape, FORMATS))})(#\d+)?["\s]*$', re.IGNORECASE)
# Left to choose among all code pages, the library takes Western text for Central European.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADINGS = ("caption", "captions", "comment", "description", "sentence", "text")


def words_of(caption: str) -> list[str]:
    """Lower-case words without punctuation. An inner hyphen or apostrophe stays."""
    text = unicodedata.normalize("NFC", caption).lower().replace("\u2019", "'")
    # Many scripts write vowels as combining marks, which \w does not match.
    marks = "".join({c for c in text if unicodedata.category(c).startswith("M")})
    return re.findall(rf"[\w{marks}]+(?:['-][\w{marks}]+)*", text)


def build_vocabulary(captions: Iterable[Sequence[str]]) -> list[str]:
    """The two special tokens, then the words by falling frequency, less the rarest."""
    counts = Counter(word for caption in captions for word in caption)
    # A small corpus cannot spare any word; a large one cannot teach those seen under five times.
    least = min(5, 1 + counts.total() // 20_000)
    common = [word for word, count in counts.most_common(_MAX_VOCABULARY) if count >= least]
    if not common:
        raise ValueError("no word of the captions occurs often enough to be learnt")
    return ["<end>", "<unknown>", *common]


def captioned(X: Images, y: Captions | None) -> tuple[Sequence[Item], list[list[list[str]]]]:
    """The images, and the words of each caption of each. `y` is captions or a file of them."""
    items = image_items(X)
    if y is None:
        raise ValueError("y is needed: the captions, or a file of them")
    if is_path(y):
        items, y = _matched(items, y)
    y = list(y)  # type: ignore[arg-type]
    if len(y) != len(items):
        raise ValueError(f"there are {len(items):,} images but captions for {len(y):,}")
    captions = []
    for index, given in enumerate(y):
        texts = (
            [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
        )
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(f"a caption of image {index} is not text: {given!r}")
        captions.append([words for words in map(words_of, texts) if words])
        if not captions[-1]:
            raise ValueError(f"image {index} has no caption with a word in it")
    return items, captions


def read_captions(path: PathLike) -> dict[str, list[str]]:
    """Each image name's captions, from lines of a name, a tab or comma, and a caption.

    A name may end in ``#0``, ``#1`` and so on, as Flickr8k's do. Under a header, the columns
    may come in any order, and among others.
    """
    data = Path(path).read_bytes()
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise ValueError(f"cannot tell the encoding of {path}: save it as UTF-8")
    lines = [line for line in io.StringIO(str(text), newline=None) if line.strip()]
    separator = max("\t,;", key=lambda mark: sum(mark in line for line in lines[:100]))
    try:
        rows = [_cells(record, separator) for record in _records(lines, separator)]
    except csv.Error as error:
        raise ValueError(f"cannot read the captions in {path}: {error}") from error
    captions: dict[str, list[str]] = {}
    names, texts = _columns(rows, path)
    for row in rows:
        if len(row) > names and words_of(caption := " ".join(row[texts])):
            name = re.sub(r"#\d+$", "", row[names].strip().strip('"')).replace("\\", "/")
            captions.setdefault(str(PurePosixPath(name)), []).append(caption.strip())
    if not captions:
        raise ValueError(f"{path} has no lines of an image's name, a tab or comma, and a caption")
    return captions


def _records(lines: list[str], separator: str) -> list[str]:
    """The lines, with a quoted caption that runs over several joined.

    A record names one image, so a quotation mark that is never closed ends at the next name.
    """

    def names_an_image(text: str) -> bool:
        return any(map(_IMAGE_NAME.search, text.split(separator)))

    records: list[list[str]] = []
    is_open = is_named = False
    for line in lines:
        has_name = names_an_image(line)
        if not is_open or (is_named and has_name):
            records.append([])
            is_open = is_named = False
        records[-1].append(line)
        is_open ^= separator != "\t" and line.count('"') % 2 == 1
        is_open &= not _IMAGE_NAME.search(line)  # A name in the last column ends the record.
        is_named |= has_name
    return ["".join(record).replace("\n", " ") for record in records]


def _cells(record: str, separator: str) -> list[str]:
    """In a file of tabs, or if it is not closed, a quotation mark is part of the caption."""
    if separator == "\t" or record.count('"') % 2:
        return record.split(separator)
    return next(csv.reader([record], delimiter=separator))


def _columns(rows: list[list[str]], path: PathLike) -> tuple[int, slice]:
    """Where a row has the image's name and the caption, which an unquoted comma may have split."""
    cells = ((i, j, cell) for i, row in enumerate(rows) for j, cell in enumerate(row))
    first, names = next(((i, j) for i, j, cell in cells if _IMAGE_NAME.search(cell)), (0, 0))
    header = [cell.strip().lower() for cell in rows[first - 1]] if first else []
    others = [j for j, cell in enumerate(header) if cell and j != names]
    if len(others) < 2 or len(header) > len(rows[first]):
        return names, slice(names) if others and others[0] < names else slice(names + 1, None)
    if not (known := [j for j in others if header[j] in _HEADINGS]):
        raise ValueError(f"{path} has several columns: name one of them caption")
    return names, slice(known[0], known[0] + 1 if known[0] < len(header) - 1 else None)


def corpus_bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[Sequence[str]]], order: int = 4
) -> float:
    """BLEU from 0 to 100, given the words of each reference of each image."""
    require("sacrebleu", extra="torch", purpose="Scoring captions")
    from sacrebleu.metrics import BLEU

    streams: list[Any] = [
        [" ".join(own[index]) if index < len(own) else None for own in references]
        for index in range(max(map(len, references)))
    ]
    metric = BLEU(tokenize="none", max_ngram_order=order, force=True)
    return metric.corpus_score(hypotheses, streams).score


def _matched(items: Sequence[Item], path: PathLike) -> tuple[list[PathLike], list[list[str]]]:
    """The files that the captions name, by as much of the end of their paths as is given."""
    files = [item for item in items if is_path(item)]
    if len(files) < len(items):
        raise ValueError("a file of captions names image files, but the images are arrays")
    captions = read_captions(path)
    found: dict[str, PathLike] = {}
    unnamed = []
    for item in dict.fromkeys(files):
        parts = Path(os.path.abspath(item)).parts
        endings = (Path(*parts[start:]).as_posix() for start in range(len(parts)))
        name = next((ending for ending in endings if ending in captions), None)
        if name is None:
            unnamed.append(item)
        elif found.setdefault(name, item) is not item:
            raise ValueError(f"{name} in {path} could be {found[name]} or {item}")
    if not found:
        raise ValueError(f"{path} names none of the images, such as {files[0]}")
    if unnamed:
        message = f"skipped {len(unnamed):,} images with no caption, such as {unnamed[0]}"
        warnings.warn(message, stacklevel=5)
    return list(found.values()), [captions[name] for name in found]
