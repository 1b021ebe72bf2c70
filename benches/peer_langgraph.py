"""The same work in LangGraph, with its SQLite checkpointer, synchronous durability and a bare aiohttp client.

It takes and prints what floor.py does. Building the graph is not timed.
"""

import asyncio
import operator
import sys
import time
from typing import Annotated, TypedDict

import aiohttp
from floor import FAN_MODEL, PARALLELISM, finish, request, text_of
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send


class State(TypedDict, total=False):
    text: str
    notes: Annotated[list[str], operator.add]


async def main(work: str, count: int, port: int, folder: str) -> None:
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=PARALLELISM))

    async def call(model: str, prompt: str) -> str:
        async with session.post(f"http://127.0.0.1:{port}/chat/completions", data=request(model, prompt)) as reply:
            return text_of(await reply.read())

    async def link(state: State) -> State:
        return {"text": await call("0", "Go on. " + state["text"])}

    async def note(state: State) -> State:
        return {"notes": [await call(FAN_MODEL, state["text"])]}

    async def join(state: State) -> State:
        return {"text": await call("0", "".join(state["notes"]))}

    graph = StateGraph(State)
    if work == "chain":
        graph.add_sequence([(f"n{n}", link) for n in range(count)]).add_edge(START, "n0")
    else:
        graph.add_sequence([note, join])
        graph.add_conditional_edges(START, lambda _: [Send("note", {"text": f"Note item {n}."}) for n in range(count)])
    async with session, AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.sqlite") as saver:
        await saver.setup()
        compiled, began = graph.compile(checkpointer=saver), time.perf_counter()
        start: State = {"text": "task"}
        await compiled.ainvoke(
            start, {"configurable": {"thread_id": "1"}, "recursion_limit": count + 9}, durability="sync"
        )
        finish(began)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
