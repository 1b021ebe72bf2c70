"""The weather benchmark's job, by the official OpenAI SDK with its own retries. It prints how many items were done.

Usage: weather_sdk.py PORT CONCURRENCY < items.json
"""

import asyncio
import json
import sys

import openai


async def main() -> None:
    slots = asyncio.Semaphore(int(sys.argv[2]))
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    async with openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{sys.argv[1]}", api_key="none", http_client=http) as client:

        async def is_done(item: str) -> bool:
            async with slots:
                try:
                    stream = await client.chat.completions.create(
                        model="m", messages=[{"role": "user", "content": f"Sum this up.\n\n{item}"}], stream=True
                    )
                    return bool([chunk async for chunk in stream])
                except openai.OpenAIError:
                    return False

        print(sum(await asyncio.gather(*map(is_done, json.load(sys.stdin)))))


if __name__ == "__main__":
    asyncio.run(main())
