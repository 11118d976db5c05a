import asyncio
import os

from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec, PandasCodec
from mlserver.types import InferenceResponse
from pipeline import Scorer


class Model(MLModel):
    async def load(self):
        self.scorer = Scorer()
        return True

    async def predict(self, payload):
        probabilities = self.scorer.probabilities(PandasCodec.decode_request(payload))
        outputs = [NumpyCodec.encode_output("predict_proba", probabilities)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def serve():
    ports = {"http_port": int(os.environ["PORT"]), "grpc_port": 0, "metrics_port": 0}
    settings = Settings(host="127.0.0.1", parallel_workers=0, debug=False, **ports)
    await MLServer(settings).start([ModelSettings(name="adult", implementation=Model)])


if __name__ == "__main__":
    asyncio.run(serve())
