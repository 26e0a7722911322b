"""What stops the fit of one model. A batch records these against the model, and lets any other error through."""

import numpy as np


class Unfittable(ValueError):
    """These data have no fit under this family, link and penalty."""


class NoValidStart(Unfittable):
    """No coefficients give every row a valid mean."""


class UnpenalisedSeparation(Unfittable):
    """Columns that the penalty leaves alone have no finite estimate."""

    def __init__(self, columns: np.ndarray) -> None:
        super().__init__("The response is constant, or is separated by columns that are not penalised.")
        self.columns = columns


class NearlyAliased(Unfittable):
    """Columns of a design that is too wide to factorise are neither clearly aliased nor clearly not."""

    def __init__(self, columns: np.ndarray) -> None:
        super().__init__("Some columns are too nearly aliased for a fit without a Hessian. Centre or remove them.")
        self.columns = columns
