"""Optional methods of operators and noises hold only for the mathematics that they came with."""

from collections.abc import Collection


def drop_stale_methods(cls: type, base: type, defining: Collection[str]) -> None:
    """Give `cls` the general forms of `base`'s optional members, where a parent's no longer hold.

    A parent's shortcut, such as a blur's direct solve, was written for that parent's `defining`
    methods. If `cls` has changed one of those, the shortcut would silently solve another problem.
    """

    def depth(name: str) -> int:
        return next(index for index, each in enumerate(cls.__mro__) if name in vars(each))

    changed_at = min(map(depth, defining))
    for name, general in vars(base).items():
        is_required = getattr(general, "__isabstractmethod__", False)
        if not name.startswith("_") and not is_required and depth(name) > changed_at:
            setattr(cls, name, general)
