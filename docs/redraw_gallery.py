"""Run each job of the gallery, and keep a small copy of its picture for the manual."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent

for page in sorted(DOCS.glob("gallery/*.md")):
    with tempfile.TemporaryDirectory() as folder:
        script = DOCS.parent / "examples" / f"{page.stem}.py"
        subprocess.run([sys.executable, script], cwd=folder, check=True)
        [drawn] = Path(folder).glob(f"{page.stem}.*")
        picture, target = Image.open(drawn).convert("RGB"), DOCS / "images/gallery" / drawn.name
        if drawn.suffix == ".png":
            picture.quantize(128, Image.Quantize.FASTOCTREE).save(target, optimize=True)
        else:
            picture.save(target, quality=85)
