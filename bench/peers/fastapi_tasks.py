"""The usual Python server for a task of transformers: `fastapi_tasks.py TASK MODEL PORT`."""

import sys
from typing import Any

import torch
import transformers
import uvicorn  # type: ignore[import-not-found]
from fastapi import FastAPI  # type: ignore[import-not-found]

task, name, port = sys.argv[1:]
if task == "question-answering":  # It has no pipeline.
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
else:
    pipeline = transformers.pipeline(task, name, device="cpu")


@torch.inference_mode()
def answer(body: dict[str, Any]) -> Any:
    inputs, parameters = body["inputs"], body.get("parameters", {})
    if task == "token-classification":
        return [x | {"score": float(x["score"])} for x in pipeline(inputs, **parameters)]
    if task == "zero-shot-classification":
        found = pipeline(inputs, batch_size=len(parameters["candidate_labels"]), **parameters)
        return [
            {"label": x, "score": y} for x, y in zip(found["labels"], found["scores"], strict=True)
        ]
    tokens = tokenizer(inputs["question"], inputs["context"], return_tensors="pt")
    found = model(**tokens)
    first, last = int(found.start_logits.argmax()), int(found.end_logits.argmax())
    return {"answer": tokenizer.decode(tokens["input_ids"][0, first : last + 1])}


async def answer_in_turn(body: dict[str, Any]) -> Any:
    return answer(body)


app = FastAPI()
app.post("/threads")(answer)
app.post("/in-turn")(answer_in_turn)
uvicorn.run(app, host="127.0.0.1", port=int(port), access_log=False)
