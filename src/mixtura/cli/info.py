"""``mixtura info``."""

import os

from mixtura.cli._tables import print_description, print_fields


def info(file: str, /) -> None:
    """Describe a saved model, prior or coreset. A mixture's components are described too.

    Parameters
    ----------
    file
        The file, or the name of a bundled prior: grey or colour.
    """
    import mixtura
    from mixtura.formats.archive import Archive

    bundled = file in ("grey", "colour") and not os.path.isfile(file)
    saved = mixtura.PatchPrior.bundled(file) if bundled else mixtura.load(file)
    print_fields({"kind": type(saved).__name__})
    if not bundled:
        print_fields({"written by": f"Mixtura {Archive.read(file).written_by}"})
    print_description(saved)
