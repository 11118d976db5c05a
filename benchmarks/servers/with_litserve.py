import os
from itertools import islice

import litserve
from pipeline import Scorer


class Api(litserve.LitAPI):
    def setup(self, device):
        self.scorer = Scorer()

    def decode_request(self, request):
        return request["rows"]

    def predict(self, requests):
        answers = iter(self.scorer([row for rows in requests for row in rows]))
        return [list(islice(answers, len(rows))) for rows in requests]

    def encode_response(self, output):
        return {"probabilities": output}


if __name__ == "__main__":
    litserve.LitServer(Api(max_batch_size=64, batch_timeout=0.001), accelerator="cpu").run(
        "127.0.0.1", int(os.environ["PORT"]), log_level="warning", generate_client_file=False
    )
