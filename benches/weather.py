"""A job of 500 items at default settings, against rate limits, an outage and broken connections.

It prints the time over the least that the weather allows, and the refused requests for each item, beside the official
OpenAI Python SDK with its own retries at the same concurrency. The long cases run side by side, for about twelve minutes.
Usage: weather.py [WORDS]    Only the cases whose names hold these words.
"""

import asyncio
import copy
import json
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from client import ATLAS
from vendor import listen
from weather_vendor import Limit, Record, Weather, connection_for

CONCURRENCY = 16
ITEMS = [f"Item {index}. " + "Some words. " * (5 + index * 7919 % 60) for index in range(500)]
WORKFLOW = """
name: weather
nodes:
  - {id: work, type: llm, prompt: Sum this up., model: 'P:m', consumes: [], for_each: {over: items, max_items: 500}}
"""
TIME_RATIO_MAX, REFUSALS_MAX = 1.15, 0.2
# So that one case's first burst does not slow another's.
STAGGER_S = 2
# A case this short is run alone, since another's work would show in its time.
ALONE_BELOW_S = 15


def cases() -> dict[str, Weather]:
    found = {}
    for amount, period_s in [(3, 1), (10, 1), (50, 1), (60, 60), (300, 60)]:
        for is_bucket in [False, True]:
            for is_named in [True, False]:
                rate = f"{amount} a {'second' if period_s == 1 else 'minute'}"
                name = f"{rate}, {'bucket' if is_bucket else 'window'}{', Retry-After' if is_named else ''}"
                found[name] = Weather([Limit(amount, period_s, is_bucket)], sends_retry_after=is_named)
    tokens = Limit(40_000, 60, is_bucket=True, unit="tokens")
    found["40,000 tokens a minute, headers"] = Weather([tokens], sends_retry_after=True, sends_quotas=True)
    found["40,000 tokens a minute"] = Weather([tokens])
    found["a five-minute outage"] = Weather(outage_s=300)
    found["one reset in 200"] = Weather(resets_one_in=200)
    every_limit = [Limit(10, 1, is_bucket=False), Limit(300, 60, is_bucket=True), tokens]
    found["all together, Retry-After"] = Weather(every_limit, sends_retry_after=True, outage_s=300, resets_one_in=200)
    found["all together"] = Weather(every_limit, outage_s=300, resets_one_in=200)
    return found


async def with_atlas(port: int) -> int:
    """How many items were done."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "config").mkdir()
        provider = {"id": "P", "models": ["*"], "openaiBaseUrl": f"http://127.0.0.1:{port}"}
        (home / "config/providers.json").write_text(json.dumps({"providers": [provider]}))
        (home / "job.yaml").write_text(WORKFLOW)
        (home / "items.json").write_text(json.dumps(ITEMS))
        command = ["--home", folder, "run", "job.yaml", "--attach", "items=items.json", "--json"]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(ATLAS, *command, cwd=home, stdout=pipe, stderr=pipe)
        output, _ = await process.communicate()
        return int(json.loads(output)["node_details"]["work"]["items"]["done"])


async def with_sdk(port: int) -> int:
    """In a process of its own, so that its work cannot stall the vendors."""
    command = [Path(__file__).with_name("weather_sdk.py"), str(port), str(CONCURRENCY)]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, "-B", *map(str, command), stdin=pipe, stdout=pipe)
    output, _ = await process.communicate(json.dumps(ITEMS).encode())
    return int(output)


@dataclass
class Result:
    done: int
    seconds: float
    least_s: float
    refusals_each: float

    def cells(self) -> str:
        # A client that dropped items has no time to compare.
        ratio = f"{self.seconds / self.least_s:.2f}" if self.done == len(ITEMS) else "-"
        return f"{self.done} | {ratio} | {self.refusals_each:.2f}"


async def measure(weather: Weather, uses_atlas: bool, delay_s: float) -> Result:
    await asyncio.sleep(delay_s)
    record = Record(copy.deepcopy(weather))
    port = await listen(connection_for(record))
    done = await (with_atlas if uses_atlas else with_sdk)(port)
    seconds = asyncio.get_running_loop().time() - (record.began or 0)
    return Result(done, seconds, weather.least_time(record.answered, CONCURRENCY), record.refused / len(ITEMS))


def has_missed(weather: Weather, result: Result) -> bool:
    is_wasteful = result.seconds > TIME_RATIO_MAX * result.least_s or result.refusals_each > REFUSALS_MAX
    return result.done < len(ITEMS) or (bool(weather.limits) and is_wasteful)


async def main() -> int:
    chosen = {name: weather for name, weather in cases().items() if " ".join(sys.argv[1:]) in name}
    results: dict[str, tuple[Result, Result]] = {}
    for name, weather in chosen.items():
        if weather.least_time(ITEMS, CONCURRENCY) < ALONE_BELOW_S:
            results[name] = (await measure(weather, True, 0), await measure(weather, False, 0))
    long = [name for name in chosen if name not in results]
    # The SDK takes much more of the processor, so it begins once Atlas's shorter cases are over.
    sdk_begins_s = STAGGER_S * len(long) + 60
    pairs = [
        asyncio.gather(
            measure(chosen[name], True, STAGGER_S * index),
            measure(chosen[name], False, sdk_begins_s + 2 * STAGGER_S * index),
        )
        for index, name in enumerate(long)
    ]
    results.update(zip(long, await asyncio.gather(*pairs), strict=True))
    print(f"OpenAI SDK {version('openai')}\n")
    print("| Weather | Least time | Atlas: done | time | refused | SDK: done | time | refused |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in chosen:
        atlas, sdk = results[name]
        print(f"| {name} | {atlas.least_s:.0f} s | {atlas.cells()} | {sdk.cells()} |")
    missed = [name for name in chosen if has_missed(chosen[name], results[name][0])]
    print(f"\nMissed: {'; '.join(missed)}" if missed else "\nEvery case is within its bounds.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
