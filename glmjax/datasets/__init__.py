"""Small public data sets, for examples. `README.md` in this folder credits them."""

from importlib.resources import files

import pandas as pd


def _read(name: str) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv").open() as file:
        return pd.read_csv(file)


def biochemists() -> pd.DataFrame:
    """The number of articles, `art`, of 915 biochemists in the last three years of their doctorates.

    `fem` is men or women, `mar` is married or single, and `kid5` counts their children aged five or under. `phd` is the
    prestige of the department, and `ment` counts their mentor's articles in those years.
    """
    return _read("biochemists")


def insurance() -> pd.DataFrame:
    """Car insurance `claims` in the third quarter of 1973, in 64 cells of `holders` policyholders each.

    The cells are by `district` (1 to 4, where 4 is the major cities), the car's engine size `group`, and the
    holder's `age`. These are categoricals with their levels in order.
    """
    frame = _read("insurance")
    factors = {name: pd.CategoricalDtype(frame[name].unique()) for name in ("district", "group", "age")}
    return frame.astype(factors)


def medpar() -> pd.DataFrame:
    """1,495 stays of Medicare patients in Arizona hospitals in 1991, from Hilbe's R package COUNT.

    `los` is the length of stay in days, at least 1. `type` is 1 for an elective admission, 2 for an urgent
    one and 3 for an emergency; `type2` and `type3` are its indicators. `hmo`, `white`, `age80` and `died`
    are 0 or 1, and `provnum` is the hospital.
    """
    return _read("medpar")


def penguins() -> pd.DataFrame:
    """The `species`, `island`, `sex` and measurements of 344 penguins near Palmer Station, Antarctica.

    The measurements are `bill_length_mm`, `bill_depth_mm`, `flipper_length_mm` and `body_mass_g`, taken in a
    `year` from 2007 to 2009. Eleven rows have missing values.
    """
    return _read("penguins")


def ships() -> pd.DataFrame:
    """Damage `incidents` to cargo ships in 40 cells, each with its total months of `service`.

    The cells are by `type` (A to E), five-year band of construction `year` (60, 65, 70, 75) and `period` of
    operation (60 for 1960-74, 75 for 1975-79). Six cells have no service.
    """
    return _read("ships")


def sultan() -> tuple[pd.DataFrame, pd.DataFrame]:
    """RNA-seq counts of 9,010 human genes, with a row for each of four samples; and each sample's `cell_line`.

    There are two biological replicates of HEK293T, from embryonic kidney, and two of Ramos, from B cells. The genes
    have their Ensembl identifiers.
    """
    counts = _read("sultan").set_index("gene").T
    return counts, pd.DataFrame({"cell_line": ["Ramos", "Ramos", "HEK293T", "HEK293T"]}, counts.index)
