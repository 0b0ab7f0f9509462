"""Linear degradations: the base class, composition, and the adjoint check."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, generator
from mixtura.imaging.operators.conjugate import conjugate_gradients
from mixtura.imaging.optional import drop_stale_methods

# The gain only scales the solver's penalty, so a few per cent will do.
_POWER_ITERATIONS = 8
# The weight of smoothness in a first guess. More blurs it; less lets the noise through.
_ROUGH_SMOOTHNESS = 0.02


class Operator(ABC):
    """A linear map A from a scene to what is observed of it.

    To add a degradation, subclass this with `apply` and `adjoint`, and test the pair with
    `check_adjoint`. A scene is (H, W) or (H, W, C), and the adjoint's result tells the solver its
    shape. Neither method may change its argument. ``a @ b`` applies `b` and then `a`.

    Every other member is optional, and tells the solver of a shortcut. The built-in operators have
    no other way to it. A subclass that overrides `apply` or `adjoint` does not inherit its parent's
    shortcuts, since they would no longer be true.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> class Vignette(mx.Operator):
    ...     def apply(self, scene):
    ...         return scene * np.linspace(0.2, 1, scene.shape[1])
    ...     adjoint = apply
    >>> mx.check_adjoint(Vignette() @ mx.Blur.disc(2), (20, 30)) < 1e-9
    True
    """

    #: Chooses the solver's schedule, and the prior's gate: "deblur", "upscale", "demosaic",
    #: "inpaint" or "general".
    problem_kind = "general"
    #: Whether a constant scene is observed as that same constant.
    keeps_constants = False
    #: Whether the observation is the scene itself.
    is_identity = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        drop_stale_methods(cls, Operator, ("apply", "adjoint"))

    @abstractmethod
    def apply(self, scene: np.ndarray) -> np.ndarray:
        """Return A `scene`."""

    @abstractmethod
    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        """Return the transpose of A times `observed`, in the shape of a scene."""

    def solve(self, observed: np.ndarray, guess: np.ndarray, penalty: float) -> np.ndarray:
        """Return the x that minimises ``|A x - observed|^2 + penalty |x - guess|^2``.

        The default is approximate. Override it where there is a direct
        solution; the solver calls it whenever every observation has the same noise.
        """
        return self.solve_weighted(observed, None, guess, penalty)

    def __matmul__(self, other: "Operator") -> "Operator":
        if not isinstance(other, Operator):
            return NotImplemented
        return Composition(*self.as_factors(), *other.as_factors())

    def as_factors(self) -> tuple["Operator", ...]:
        """The operators whose product this is, the last of which acts first."""
        return (self,)

    def solve_weighted(
        self, observed: np.ndarray, weights: np.ndarray | None, guess: np.ndarray, penalty: float
    ) -> np.ndarray:
        """`solve`, with each squared difference from `observed` multiplied by its weight."""

        def pull_back(residual: np.ndarray) -> np.ndarray:
            weighted = residual if weights is None else weights * residual
            return np.asarray(self.adjoint(weighted), guess.dtype)

        return guess + conjugate_gradients(
            lambda x: pull_back(self.apply(x)) + penalty * x,
            pull_back(observed - self.apply(guess)),
            tolerance=0.01,
            limit=20,
        )

    def prepared_for(self, shape: tuple[int, ...]) -> "Operator":
        """The same operator, made ready for many solves of float32 scenes of `shape`."""
        return self

    def treats_channels_alike(self) -> bool:
        """Whether each channel is degraded alone and alike, so it can be solved alone."""
        return False

    def point_spread(self) -> np.ndarray | None:
        """Its PSF, if it is a `Blur`'s convolution. Borders, lamps and stars then get care."""
        return None

    def reduction_factor(self) -> float | None:
        """Its factor, if it is a `Downsample`'s reduction, for which a prior may have a gate."""
        return None

    def missing_in(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """If it only sets some values of an image of `shape` to zero, which those are."""
        return None

    def calibrated(self, observed: np.ndarray) -> np.ndarray:
        """`observed`, less any error of the instrument that it shows itself. It may hold NaN."""
        return observed

    def plain_images(self, observed: np.ndarray) -> list[np.ndarray]:
        """The parts of an observation that look like pictures, to estimate its noise from."""
        return [observed]

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        """A quick estimate of the scene to start from. The default is a smooth least squares."""
        target = np.asarray(self.adjoint(observed), np.float64)
        smoothness = _ROUGH_SMOOTHNESS * operator_gain(self, target.shape) ** 2
        return conjugate_gradients(
            lambda x: self.adjoint(self.apply(x)) + smoothness * _roughness(x),
            target,
            tolerance=1e-3,
            limit=40,
        )


def operator_gain(operator: Operator, shape: tuple[int, ...]) -> float:
    """About how much it amplifies a scene of `shape`: one, or its norm by power iteration."""
    if operator.keeps_constants:
        return 1.0
    vector = np.random.default_rng(0).random(shape)
    for _ in range(_POWER_ITERATIONS):
        vector = operator.adjoint(operator.apply(vector / np.linalg.norm(vector)))
        if not np.any(vector):
            raise ValueError("the operator maps every scene to zero")
    return float(np.sqrt(np.linalg.norm(vector)))


def _roughness(scene: np.ndarray) -> np.ndarray:
    """The gradient of half the sum of squared differences between neighbours."""
    down = np.diff(np.diff(scene, axis=0), axis=0, prepend=0, append=0)
    across = np.diff(np.diff(scene, axis=1), axis=1, prepend=0, append=0)
    return -(down + across)


class Composition(Operator):
    """A product of operators, the last of which acts first."""

    def __init__(self, *factors: Operator) -> None:
        self._parts = factors
        self.keeps_constants = all(factor.keeps_constants for factor in factors)

    def __repr__(self) -> str:
        return " @ ".join(map(repr, self._parts))

    def apply(self, scene: np.ndarray) -> np.ndarray:
        for factor in reversed(self._parts):
            scene = factor.apply(scene)
        return scene

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        for factor in self._parts:
            observed = factor.adjoint(observed)
        return observed

    def as_factors(self) -> tuple[Operator, ...]:
        return self._parts

    def treats_channels_alike(self) -> bool:
        return all(factor.treats_channels_alike() for factor in self._parts)

    def plain_images(self, observed: np.ndarray) -> list[np.ndarray]:
        return self._parts[0].plain_images(observed)

    def calibrated(self, observed: np.ndarray) -> np.ndarray:
        return self._parts[0].calibrated(observed)

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        if not self.keeps_constants:
            return super().rough_inverse(observed)
        for factor in self._parts:
            observed = factor.rough_inverse(observed)
        return observed


def solve_selection(
    self: Operator,
    observed: np.ndarray,
    weights: np.ndarray | None,
    guess: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """`Operator.solve_weighted`, exactly, for an operator that only picks out some values."""
    weight = 1.0 if weights is None else weights
    share = weight / (weight + max(penalty, 1e-12))
    return guess + self.adjoint(share * (observed - self.apply(guess)))


class Identity(Operator):
    """What is left of an inpainting problem once its mask has become weights."""

    problem_kind = "inpaint"
    keeps_constants = True
    is_identity = True
    solve_weighted = solve_selection

    def treats_channels_alike(self) -> bool:
        return True

    def apply(self, scene: np.ndarray) -> np.ndarray:
        return scene

    adjoint = rough_inverse = apply  # type: ignore[assignment]


def real_array(values: ArrayLike) -> np.ndarray:
    """`values` in floating point, without a copy if they already are."""
    array = np.asarray(values)
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


def check_adjoint(
    operator: Operator, shape: tuple[int, ...], *, tolerance: float = 1e-4, random_state: Seed = 0
) -> float:
    """Check that ``<A x, y> = <x, A' y>`` for random x and y.

    Parameters
    ----------
    operator : Operator
    shape : tuple of int
        The shape of a scene.
    tolerance : float
        The largest relative mismatch that passes.
    random_state : int, numpy.random.Generator or None

    Returns
    -------
    float
        The relative mismatch.

    Raises
    ------
    ValueError
        If `adjoint` is not the transpose of `apply`.

    Examples
    --------
    >>> import mixtura as mx
    >>> mx.check_adjoint(mx.Downsample(2) @ mx.Blur.gaussian(1), (26, 26, 3)) < 1e-9
    True
    """
    rng = generator(random_state)
    differences, sizes = [], []
    for _ in range(3):
        scene = rng.standard_normal(shape)
        forward = operator.apply(scene.copy())
        observed = rng.standard_normal(np.shape(forward))
        backward = operator.adjoint(observed.copy())
        if np.shape(backward) != scene.shape:
            raise ValueError(f"adjoint returns the shape {np.shape(backward)}, not {scene.shape}")
        differences.append(np.vdot(forward, observed) - np.vdot(scene, backward))
        # Each inner product has the standard deviation of its fixed side's norm.
        sizes.append(max(np.linalg.norm(forward), np.linalg.norm(backward)))
    mismatch = float(np.linalg.norm(differences) / (np.linalg.norm(sizes) or 1.0))
    if not mismatch <= tolerance:
        raise ValueError(f"adjoint is not the transpose of apply: they differ by {mismatch:.2g}")
    return mismatch
