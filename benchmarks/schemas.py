"""How many real JSON schemas are taken, and how many finished answers fail the check.

python -m benchmarks.schemas FOLDER    # the `data` folder of guidance-ai/jsonschemabench
"""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path

import typer

from genai_serving.core.errors import InvalidRequestError, UnfitAnswerError
from genai_serving.server import Server

_CLIENTS = 24
_SHOWN_CHARS = 900


async def _outcome(server: Server, file: Path, turn: asyncio.Semaphore) -> str:
    async with turn:
        schema = json.loads(file.read_bytes())
        question = f"Write a short JSON value that fits this schema:\n{json.dumps(schema)[:_SHOWN_CHARS]}"
        options = {"guided_json": schema, "max_tokens": 400, "temperature": 0.8, "seed": 1}
        try:
            done = await server.generate([{"role": "user", "content": question}], **options)
        except (InvalidRequestError, UnfitAnswerError) as error:
            print(f"{file.name}: {error}")
            return "failed the check" if isinstance(error, UnfitAnswerError) else "refused"
        return "fitted" if done.choices[0].finish_reason == "stop" else "ran out of tokens"


def main(
    folder: Path, count: int = 1000, seed: int = 0, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
) -> None:
    files = random.Random(seed).sample(sorted(folder.rglob("*.json")), count)

    async def outcomes() -> list[str]:
        turn = asyncio.Semaphore(_CLIENTS)
        with Server(model) as server:
            return await asyncio.gather(*(_outcome(server, file, turn) for file in files))

    print(dict(Counter(asyncio.run(outcomes()))))


if __name__ == "__main__":
    typer.run(main)
