"""What the peers serve: a scikit-learn pipeline with one network of 3 by 128 units."""

import os
import warnings

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Scorer:
    def __init__(self):
        frame = pd.read_csv(os.environ["TABLE"])
        labels, numbers = frame.pop("income"), list(frame.select_dtypes("number"))
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype="float32")
        encoder = make_column_transformer((StandardScaler(), numbers), remainder=one_hot)
        self._pipeline = make_pipeline(encoder, MLPClassifier([128] * 3, max_iter=1))
        with warnings.catch_warnings(action="ignore"):  # its speed does not depend on convergence
            self._pipeline.fit(frame, labels)

    def probabilities(self, frame):
        return self._pipeline.predict_proba(frame)

    def __call__(self, rows):
        return self.probabilities(pd.DataFrame(rows)).tolist()
