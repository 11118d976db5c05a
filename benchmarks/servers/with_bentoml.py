import bentoml
from pipeline import Scorer


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Service:
    def __init__(self):
        self.scorer = Scorer()

    @bentoml.api(batchable=True, max_batch_size=4000)
    def predict(self, rows: list[dict]) -> list[list[float]]:
        return self.scorer(rows)
