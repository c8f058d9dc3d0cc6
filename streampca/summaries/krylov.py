"""Block Lanczos with thick restarts, for a symmetric matrix C known only through products."""

from __future__ import annotations

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.panels import (
    add_product,
    graded_eigh,
    graded_root,
    inner,
    orthonormalise,
    recombine,
)


class Krylov:
    """Multiply `block` by C, `absorb` the product, read the Ritz pairs, `advance`, and repeat."""

    def __init__(self, first_block: Array, capacity: int) -> None:
        """`first_block` has orthonormal rows; at most `capacity` rows are held."""
        self._basis = np.empty((capacity, first_block.shape[1]), first_block.dtype)
        self._known, self._size = 0, len(first_block)
        self._basis[: self._size] = first_block
        self._projected = np.zeros((0, 0))
        self._residual = first_block[:0]
        self.steps = 0
        self.restarted = False
        self.values = np.zeros(0)
        # Row j holds the coordinates of Ritz vector j in the basis.
        self.coordinates = np.zeros((0, 0))
        # Column j is the residual of Ritz pair j, in some orthonormal frame.
        self.residuals = np.zeros((0, 0))
        self.residual_gram = np.zeros((0, 0))

    @property
    def block(self) -> Array:
        return self._basis[self._known : self._size]

    @property
    def projected(self) -> Array:
        """C in the basis."""
        return self._projected

    def absorb(self, image: Array) -> None:
        """Take block·C, which is overwritten."""
        known, basis = self._known, self._basis[: self._size]
        overlap = inner(image, basis)
        lower = np.zeros((self._size, self._size))
        lower[:known, :known] = self._projected
        lower[known:] = overlap
        # Later rows have the smaller images, so the lower triangle has the smaller rounding.
        self._projected = np.tril(lower) + np.tril(lower, -1).T
        add_product(image, -overlap, basis)
        self._residual = image
        self.residual_gram = inner(image, image)
        self.values, self.coordinates = graded_eigh(self._projected)
        self.residuals = graded_root(self.residual_gram) @ self.coordinates[:, known:].T
        self.steps += 1

    def advance(self) -> bool:
        """Make the next block. False if there is none, because the basis is invariant."""
        block = orthonormalise(self._residual, self._basis[: self._size])
        self._known = self._size
        if self._size + len(block) > len(self._basis):
            self._known = len(self._basis) - len(block)
            recombine(self.coordinates[: self._known], self._basis[: self._size])
            self._projected = np.diag(self.values[: self._known])
            self.coordinates = np.eye(self._known)
            self.restarted = True
        self._size = self._known + len(block)
        self._basis[self._known : self._size] = block
        self._residual = np.empty((0, 0))
        return len(block) > 0

    def vectors(self, count: int) -> Array:
        """The leading Ritz vectors, as float64 rows."""
        coordinates = self.coordinates[:count]
        vectors = np.zeros((len(coordinates), self._basis.shape[1]))
        add_product(vectors, coordinates, self._basis[: coordinates.shape[1]])
        return vectors

    def images(self, vectors: Array) -> Array:
        """vectors·C for the leading Ritz vectors, between `absorb` and `advance`."""
        images = vectors * self.values[: len(vectors), None]
        add_product(images, self.coordinates[: len(vectors), self._known :], self._residual)
        return images
