"""Writes models in format 1, and what they predict. Run it with glmjax 0.1.0, in this folder."""

import json
import warnings
from pathlib import Path

import pandas as pd

import glmjax as gj

TRAINING = pd.DataFrame(
    {
        "x": [1.0, 2, 3, 4, 10, 11, 12, 13],
        "t": [0, 1, 0, 1, 1, 0, 1, 0],
        "event": [0, 0, 0, 0, 1, 1, 1, 1],
        "label": list("aabbbccc"),
        "count": [1, 3, 2, 5, 9, 4, 12, 7],
    }
)
NEW = {"x": [2.5, 6.9, 7.1, 10.5, 12], "t": [0, 1, 1, 0, 1]}
MODELS = {
    "gap": ("event ~ x", "bernoulli"),
    "classes": ("label ~ x", "multinomial"),
    "terms": ("count ~ t + bs(x, df=3) + I(x > 5)", "poisson"),
}

if __name__ == "__main__":
    assert gj.__version__ == "0.1.0"
    warnings.simplefilter("ignore", gj.FitWarning)
    predictions = {}
    for name, (formula, family) in MODELS.items():
        fit = gj.glm(formula, TRAINING, family)
        fit.save(f"{name}.glm")
        predictions[name] = fit.predict(pd.DataFrame(NEW)).to_numpy().tolist()
    Path("predictions.json").write_text(json.dumps({"rows": NEW, "means": predictions}) + "\n")
