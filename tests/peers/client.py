"""Drives Atlas with the official Python MCP client, and prints what it got as JSON.

usage: client.py auto|legacy BINARY|URL MODEL
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(mode: str, target: str, model: str) -> None:
    stdio = StdioServerParameters(command=target, args=["mcp"], env=dict(os.environ))
    async with Client(target if target.startswith("http") else stdio, mode=mode) as client:
        tools = (await client.list_tools()).tools
        called = set()

        async def call(name: str, /, **arguments: object) -> dict:
            called.add(name)
            result = await client.call_tool(f"atlas_{name}", arguments)
            return json.loads(result.content[0].text) if result.is_error else result.structured_content

        await call("list_models")
        await call("list_workflows")
        yaml = (await call("validate_workflow", workflow_id="pros-and-cons"))["yaml"]
        saved = await call("save_workflow", workflow_id="copy", yaml=yaml)
        request = {"workflow_id": "copy", "task": "Should I cycle to work?", "model": model}
        preview = await call("dry_run_workflow", **request)
        run = await call("run_workflow", **request, expected_execution_sha256=preview["execution_sha256"])
        run = await call("get_run", run_id=run["run_id"], wait_s=50, node="advice")
        await call("list_runs", brief=True)
        await call("get_cost", by="model")
        await call("compare_runs", run_a=run["run_id"], run_b="last")
        await call("resume_run", run_id=run["run_id"])
        await call("delete_workflow", workflow_id="copy", expected_sha256=saved["file_sha256"])
        report = {
            "output": run["outputs"]["advice"]["text"],
            "input": (await call("read_artifact", run_id=run["run_id"], name="advice.input"))["text"],
            "unexported": (await call("export", run_id=run["run_id"], path="advice.sh"))["code"],
            "refusal": (await call("cancel_run", run_id=run["run_id"]))["code"],
            "unapplied": (await call("apply_patch", run_id=run["run_id"]))["code"],
            "script": (await call("run_script", script="export const meta = {name: 'sum'}; return 1 + 1;"))["status"],
        }
        print(json.dumps({"tools": len(tools), "called": len(called), **report}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
