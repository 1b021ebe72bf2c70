"""A bare MCP client on stdio, for the benchmarks."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ATLAS = ROOT / "target/release/atlas"

Json = dict[str, Any]


class Client:
    def __init__(self, home: Path, tools: str = "workflows", wrapper: Sequence[str] = (), atlas: Path = ATLAS) -> None:
        command = [*wrapper, str(atlas), "--home", str(home), "mcp", "--tools", tools]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.last_id = 0
        about = {"name": "bench", "version": "0"}
        self.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about})
        self.send({"method": "notifications/initialized"})

    def send(self, message: Json) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method: str, params: Json) -> Json:
        assert self.process.stdout
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        result: Json = json.loads(self.process.stdout.readline())["result"]
        return result

    def call(self, tool: str, **arguments: Any) -> Json:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        if result.get("isError"):
            raise RuntimeError(result["content"][0]["text"])
        content: Json = result["structuredContent"]
        return content

    def close(self) -> None:
        self.process.communicate()


def configure(home: Path, port: int, concurrency: int) -> None:
    """Gives the home two priced providers, P and Q, on the loopback vendor."""
    (home / "config").mkdir(parents=True)
    address = f"http://127.0.0.1:{port}"
    providers = [
        {"id": name, "models": ["*"], "openaiBaseUrl": address, "maxConcurrency": concurrency} for name in "PQ"
    ]
    (home / "config/providers.json").write_text(json.dumps({"providers": providers}))
    prices = {name: {"input_per_m": 1, "output_per_m": 2} for name in "PQ"}
    (home / "config/pricing.json").write_text(json.dumps({"prices": prices}))


def processes(home: Path) -> list[Path]:
    """The /proc folders of every Atlas in this home. A stdio server is two: a relay and its worker."""

    def is_ours(folder: Path) -> bool:
        try:
            arguments = (folder / "cmdline").read_bytes().split(b"\0")
        except OSError:
            return False
        return arguments[0] == bytes(ATLAS) and bytes(home) in arguments

    return [folder for folder in Path("/proc").glob("[0-9]*") if is_ours(folder)]


def kilobytes(process: Path, field: str) -> int:
    return int((process / "status").read_text().split(f"{field}:")[1].split()[0])
