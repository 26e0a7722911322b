"""A box around the directions u with A u >= 0, from which the rows of A cannot be recovered.

Let c be an average of the rows, and e_i the principal axes of their scatter across the interior direction. If
c + t e_i is a non-negative combination of the rows, then every such u has -e_i . u <= c . u / t. So the forms
c + t e_i and c - t' e_i, with t and t' about as large as they can be, bound a box that holds the whole cone.

The average and the axes weigh the rows at random, and each t is shortened at random, so the forms are arbitrary
points strictly inside the rows' cone. The seed is a hash of the rows: it repeats, but only for one who has them.
"""

import hashlib

import numpy as np

from glmjax.fitting.dual_cone import DualCone

_LOG2_RANGE = 32  # t is sought between 2**-32 and 2**32, in units of the scatter
_BISECTIONS = 7  # which finds it to within a factor of 1.4
_SHORTENING = (0.6, 0.9)
_NEGLIGIBLE = 1e-13


def outer_bound(cone: DualCone) -> np.ndarray | None:
    """The 2 (m - 1) constraints of the box, or None if the rows do not span all m dimensions and so have no inside."""
    size = len(cone.interior)
    if len(cone.rows) < size:
        return None
    random = np.random.default_rng(list(hashlib.sha256(cone.rows.tobytes()).digest()))
    centre = random.dirichlet(np.ones(len(cone.rows))) @ cone.rows
    across = cone.rows - np.outer(cone.rows @ cone.interior, centre / (centre @ cone.interior))
    across *= np.sqrt(random.dirichlet(np.ones(len(across))))[:, None]
    scale = abs(cone.rows).max(0)
    _, lengths, axes = np.linalg.svd(across / scale, full_matrices=False)
    if lengths[size - 2] <= _NEGLIGIBLE:
        return None
    axes = (lengths[:, None] * axes * scale)[: size - 1]
    axes = np.vstack([axes, -axes])

    reach = np.zeros(len(axes))
    log2_trial = np.zeros(len(axes))
    for step in _LOG2_RANGE / 2 ** np.arange(1, _BISECTIONS + 1):
        trial = 2**log2_trial
        inside = cone.signs(centre + trial[:, None] * axes) == 1
        reach[inside] = trial[inside]
        log2_trial += np.where(inside, step, -step)
    return centre + (reach * random.uniform(*_SHORTENING, len(axes)))[:, None] * axes
