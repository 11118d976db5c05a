import os

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pipeline import Scorer

app, scorer = FastAPI(), Scorer()


@app.post("/predict")
async def predict(request: Request):
    return JSONResponse({"probabilities": scorer((await request.json())["rows"])})


uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=False)
