"""Small public data sets, for examples. `README.md` in this folder credits them."""

from importlib.resources import files

import pandas as pd


def medpar() -> pd.DataFrame:
    """1,495 stays of Medicare patients in Arizona hospitals in 1991, from Hilbe's R package COUNT.

    `los` is the length of stay in days, at least 1. `type` is 1 for an elective admission, 2 for an urgent
    one and 3 for an emergency; `type2` and `type3` are its indicators. `hmo`, `white`, `age80` and `died`
    are 0 or 1, and `provnum` is the hospital.
    """
    with (files(__name__) / "medpar.csv").open() as file:
        return pd.read_csv(file)
