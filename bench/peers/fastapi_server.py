"""The usual Python server for embeddings: `fastapi_server.py MODEL PORT`."""

import base64
import sys
from typing import Any

import uvicorn  # type: ignore[import-not-found]
from fastapi import FastAPI, Request  # type: ignore[import-not-found]
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1], device="cpu")


# It blocks the event loop on purpose: on one core, threads would only take turns.
async def embed(request: Request) -> dict[str, Any]:
    rows = model.encode((await request.json())["input"], show_progress_bar=False)
    return {"data": [{"embedding": base64.b64encode(row.tobytes()).decode()} for row in rows]}


app = FastAPI()
app.post("/v1/embeddings")(embed)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
