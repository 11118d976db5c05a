"""NannyML's CBPE, for shift.py. Prints the estimated accuracy of each Parquet file in a folder."""

import json
import os
import sys
from pathlib import Path

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml
import pandas as pd

folder = Path(sys.argv[1])
reference = pd.read_parquet(folder / "reference")
columns = [name for name in reference if name.startswith("p")]
is_binary = len(columns) == 2
estimator = nannyml.CBPE(
    y_pred_proba="p1" if is_binary else {int(name[1:]): name for name in columns},
    y_pred="said",
    y_true="y",
    metrics=["accuracy"],
    problem_type="classification_binary" if is_binary else "classification_multiclass",
    chunk_number=1,
).fit(reference)
estimates = {
    path.stem: estimator.estimate(pd.read_parquet(path)).filter(period="analysis").to_df()
    for path in folder.glob("*.parquet")
}
print(json.dumps({name: float(x["accuracy", "value"].iloc[0]) for name, x in estimates.items()}))
