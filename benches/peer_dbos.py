"""The same work in DBOS, on SQLite with a write-ahead log and full syncs, with async steps and a bare aiohttp client.

It takes and prints what floor.py does. Only the second run of the work is timed.
"""

import asyncio
import sqlite3
import sys
import time

import aiohttp
import sqlalchemy
from dbos import DBOS
from floor import FAN_MODEL, PARALLELISM, finish, request, text_of


def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")


async def main(work: str, count: int, port: int, folder: str) -> None:
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=PARALLELISM))

    @DBOS.step()
    async def call(model: str, prompt: str) -> str:
        async with session.post(f"http://127.0.0.1:{port}/chat/completions", data=request(model, prompt)) as reply:
            return text_of(await reply.read())

    @DBOS.workflow()
    async def chain() -> str:
        text = "task"
        for _ in range(count):
            text = await call("0", "Go on. " + text)
        return text

    @DBOS.workflow()
    async def fan() -> str:
        notes = await asyncio.gather(*(call(FAN_MODEL, f"Note item {n}.") for n in range(count)))
        return await call("0", "".join(notes))

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", set_pragmas)
    database = f"sqlite:///{folder}/dbos.sqlite"
    DBOS(config={"name": "bench", "system_database_url": database, "max_executor_threads": 1, "log_level": "ERROR"})
    DBOS.launch()
    workflow = chain if work == "chain" else fan
    async with session:
        await workflow()
        began = time.perf_counter()
        assert "Reply" in await workflow()
        finish(began)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
