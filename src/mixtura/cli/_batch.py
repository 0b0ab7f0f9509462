"""Restoring the files of a batch. Small pictures go side by side, and report in their order."""

import itertools
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from PIL.Image import DecompressionBombWarning

from mixtura._parallel import ordered_map
from mixtura._progress import Progress, silent
from mixtura.cli._console import compile_notice, describe, note, progress_bar
from mixtura.cli._output import check_picture_output
from mixtura.imaging.files import restored_file, restored_video
from mixtura.imaging.recipe import Recipe
from mixtura.io.images.page import ImageFile
from mixtura.io.images.reader import VIDEO_SUFFIXES, suffix_of
from mixtura.io.images.sheet import Panel, before_and_after, draw_sheet
from mixtura.io.images.writer import check_writable, holds_floats, write_frames, write_image

_MOST_SHEET_ROWS = 12
# The file that each thread is at work on, by the thread's identifier.
_AT_WORK: dict[int | None, "_File"] = {}


@dataclass
class _File:
    """One file's way through the batch."""

    source: Path
    target: Path
    name: str
    #: None before it is opened, if that failed, and once it is done.
    image: ImageFile | None = None
    opened: ExitStack = field(default_factory=ExitStack)
    #: How many like it may be restored side by side.
    at_once: int = 1
    #: What it has to say, which waits for its turn unless it `is_next`.
    lines: list[str] = field(default_factory=list)
    is_next: bool = False
    warned: set[str] = field(default_factory=set)
    failed: bool = False
    panels: list[Panel] | None = None

    def say(self, line: str) -> None:
        if self.is_next:
            note(line)
        else:
            self.lines.append(line)

    def take_turn(self) -> None:
        self.is_next = True
        while self.lines:
            note(self.lines.pop(0))

    def warn(self, text: str) -> None:
        if text not in self.warned:
            self.warned.add(text)
            is_named = text.startswith(str(self.target))
            self.say(f"warning: {text}" if is_named else f"warning: {self.source}: {text}")

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """The block's warnings and errors are this file's."""
        _AT_WORK[threading.get_ident()] = self
        try:
            yield
        except (ImportError, MemoryError, OSError, ValueError) as error:
            cause = describe(error)
            is_named = str(self.source) in cause
            self.say(f"error: {cause}" if is_named else f"error: {self.source}: {cause}")
            self.failed = True
        finally:
            del _AT_WORK[threading.get_ident()]


def restore_batch(
    recipe: Recipe,
    targets: dict[Path, Path],
    errors: list[Exception],
    output: Path,
    sheet: Path | None,
    overwrite: bool,
) -> int:
    """Restore each source to its target, after the `errors` so far. Return the exit status."""
    for problem in errors:
        note(f"error: {describe(problem)}")
    rows: list[list[Panel]] = []
    failed, total = len(errors), len(errors) + len(targets)

    def opened(number: int, source: Path) -> _File:
        name = f"[{number}/{len(targets)}] {source}" if total > 1 else str(source)
        file = _File(source, targets[source], name)
        with file.at_work():
            if file.target != output:
                file.target.parent.mkdir(parents=True, exist_ok=True)
            check_picture_output(file.target, overwrite)
            image = file.opened.enter_context(recipe.open(source))
            if len(targets) > 1 and len(image.pages) == 1:
                # A power of two, so that pictures of about one size stay in one group.
                file.at_once = 2 ** int(math.log2(recipe.at_once(image.pages[0])))
            file.image = image
        return file

    def restored(file: _File) -> _File:
        if file.at_once == 1:  # It is on the main thread, and all before it are done.
            file.take_turn()
        is_drawn = sheet is not None and len(rows) < _MOST_SHEET_ROWS
        with file.at_work(), file.opened:
            _restore_file(recipe, file, is_drawn, progress if file.is_next else silent)
        return file

    with _warnings_by_file(), compile_notice(), progress_bar() as progress:
        files = itertools.starmap(opened, enumerate(targets, 1))
        for at_once, group in itertools.groupby(files, attrgetter("at_once")):
            for file in ordered_map(restored, group, at_once=at_once):
                file.take_turn()
                progress(file.name, 1, 1)
                failed += file.failed
                if file.panels and len(rows) < _MOST_SHEET_ROWS:
                    rows.append(file.panels)
    if sheet and rows:
        write_image(sheet, draw_sheet(rows))
    if total > 1:
        note(f"restored {total - failed} of {total} images into {output}")
    return 1 if failed else 0


@contextmanager
def _warnings_by_file() -> Iterator[None]:
    """Give each file its own warnings, and say which file they are of."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        # A thread with no file of its own is helping the main one.
        helped = _AT_WORK.get(threading.main_thread().ident)
        if file := _AT_WORK.get(threading.get_ident(), helped):
            file.warn(str(message))
        else:
            note(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DecompressionBombWarning)  # The reader has its own limit.
        warnings.simplefilter("always", append=True)
        warnings.showwarning = show
        yield


def _restore_file(recipe: Recipe, file: _File, is_drawn: bool, progress: Progress) -> None:
    source, target = file.source, file.target
    image, file.image = file.image, None
    if image is None:
        return

    def tell(finding: str) -> None:
        file.say(f"{file.name}: {finding}")

    def report(stage: str, done: int, total: int | None) -> None:
        progress(f"{file.name}: {stage}", done, total)

    before = image.pages[0]
    if image.clip and suffix_of(target) in VIDEO_SUFFIXES:
        if recipe.floats:
            raise ValueError(f"{target} cannot hold floats: write a .tif")
        frames = restored_video(recipe, source, image, tell, report)
        after = next(frames)
        write_frames(target, image, itertools.chain([after], frames))
    else:
        check_writable(target, image)
        own = replace(recipe, scratch=target.parent, holds_floats=holds_floats(target))
        restored = restored_file(own, source, image, tell, report)
        after = restored.pages[0]
        file.opened.close()  # Windows cannot replace a file that is open.
        write_image(target, restored)
    if is_drawn:
        file.panels = before_and_after(source.name, before, after)
