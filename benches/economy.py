"""What two jobs are billed through Atlas and through LangGraph, each at its defaults.

The vendor is a mock that bills by OpenAI's and Anthropic's documented rules, so every bill is simulated.
Usage: economy.py [ATLAS]
"""

import json
import operator
import subprocess
import sys
import tempfile
import urllib.request
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypedDict

from client import ATLAS, ROOT, Json
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Send

MODELS = ["OpenAI:gpt-6.1-sol", "Anthropic:claude-sonnet-5-5"]
KEY = "made-up-key"
# The mock counts four bytes a token.
BRIEF = "".join(f"Rule {rule:05}: keep the harbour's lane clear.\n" for rule in range(2000))[:80_000]
ITEMS = [f"Request {index}: may berth {index % 40} be used overnight?" for index in range(1000)]
PROMPT = "Answer the request by the rules."
LOOP_PROMPT = "Turns with tools: 11"
LIST: Json = {"prompt": PROMPT, "consumes": ["brief"], "for_each": {"over": "items", "max_items": len(ITEMS)}}
LOOP: Json = {"prompt": LOOP_PROMPT, "consumes": ["brief"], "tools": ["kb_list_collections"], "max_turns": 20}
SHARES_MAX = {"list": 0.2, "list, economy": 0.12, "tool loop": 0.25}
PROJECTION_ERROR_MAX = 0.15


def take_bill(url: str) -> Json:
    """Also empties the vendor's cache."""
    with urllib.request.urlopen(urllib.request.Request(f"{url}/bill", method="DELETE")) as answer:
        bill: Json = json.load(answer)
    return bill


def on_atlas(url: str, model: str, node: Json, *flags: str) -> tuple[Json, Json]:
    """The run's summary and its bill."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "w.yaml").write_text(json.dumps({"name": "job", "nodes": [{"id": "a", "type": "llm"} | node]}))
        (home / "brief.txt").write_text(BRIEF)
        (home / "items.json").write_text(json.dumps(ITEMS))
        vendor = model.split(":")[0].upper()
        environment = {f"{vendor}_BASE_URL": f"{url}/{vendor.lower()}/v1", f"{vendor}_API_KEY": KEY}
        atlas = Path(sys.argv[1]).resolve() if sys.argv[1:] else ATLAS
        command = [str(atlas), "--home", folder, "run", "w.yaml", "--json", "--model", model, *flags]
        command += ["--attach", "brief=brief.txt", "--attach", "items=items.json"]
        summary = json.loads(subprocess.run(command, cwd=home, env=environment, capture_output=True, check=True).stdout)
    bill = take_bill(url)
    if summary["totals"]["cost_usd"] != bill["usd"]:
        sys.exit(f"Atlas counted {summary['totals']}, and was billed {bill}")
    return summary, bill


def chat_model(url: str, model: str, has_tools: bool) -> Any:
    vendor, name = model.split(":")
    settings: Json = {"model": name, "api_key": KEY}
    if vendor == "Anthropic":
        return ChatAnthropic(base_url=f"{url}/anthropic", **settings)
    return ChatOpenAI(base_url=f"{url}/openai/v1", use_responses_api=has_tools, **settings)


class Answers(TypedDict):
    answers: Annotated[list[str], operator.add]


def list_on_langgraph(url: str, model: str) -> Json:
    chat = chat_model(url, model, has_tools=False)

    def answer(item: Any) -> Answers:
        return {"answers": [chat.invoke(f"{PROMPT}\n\n{BRIEF}\n\n{item}").text]}

    graph: Any = StateGraph(Answers)
    graph.add_node("answer", answer)
    graph.add_conditional_edges(START, lambda _: [Send("answer", item) for item in ITEMS])
    graph.compile().invoke({"answers": []})
    return take_bill(url)


@tool
def kb_list_collections() -> str:
    """List the collections."""
    return "[]"


def loop_on_langgraph(url: str, model: str) -> Json:
    agent = create_react_agent(chat_model(url, model, has_tools=True), [kb_list_collections])
    agent.invoke({"messages": [("user", f"{LOOP_PROMPT}\n\n{BRIEF}")]})
    return take_bill(url)


def share(bill: Json) -> float:
    return float(bill["usd"] / bill["list_usd"])


def measure(url: str, model: str) -> bool:
    """Prints a row for each job, and returns whether each met its target."""
    peer_list = list_on_langgraph(url, model)
    jobs = [("list", LIST, [], peer_list), ("list, economy", LIST, ["--economy"], peer_list)]
    is_met = True
    for name, node, flags, peer in [*jobs, ("tool loop", LOOP, [], loop_on_langgraph(url, model))]:
        _, bill = on_atlas(url, model, node, *flags)
        error = 0.0
        if node is LIST:
            error = on_atlas(url, model, node, *flags, "--sample", "10")[0]["projected_usd"] / bill["usd"] - 1
        costs = " | ".join(f"${one['usd']:.2f} ({share(one):.3f})" for one in [bill, peer])
        projection = f"{error:+.1%}" if node is LIST else ""
        print(f"| {model} | {name} | {bill['calls']}, {peer['calls']} | ${bill['list_usd']:.2f} | {costs} | {projection} |")
        is_met &= share(bill) <= SHARES_MAX[name] and abs(error) <= PROJECTION_ERROR_MAX
    return is_met


def main() -> None:
    mock = ["cargo", "run", "--quiet", "--example", "billed_vendors"]
    with subprocess.Popen(mock, cwd=ROOT, stdout=subprocess.PIPE, text=True) as vendor:
        assert vendor.stdout
        url = vendor.stdout.readline().strip()
        print(", ".join(f"{name} {version(name)}" for name in ["langgraph", "langchain-openai", "langchain-anthropic"]))
        print("| Model | Job | Calls | List price | Atlas | LangGraph | Projection from 10 items |")
        try:
            results = [measure(url, model) for model in MODELS]
        finally:
            vendor.kill()
    sys.exit(0 if all(results) else "a target was missed")


if __name__ == "__main__":
    main()
