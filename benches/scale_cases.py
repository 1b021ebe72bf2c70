"""The work that `scale.py` measures. Each case checks that its work was really done."""

import json
import time
from abc import ABC, abstractmethod
from http.client import HTTPConnection
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from client import Json
from scale_meter import Atlas

INSTANT_MODEL = "P:0"
STYLE = "Plain words, in the present tense."


class Case(ABC):
    """Only `work` is measured."""

    smaller_size: ClassVar[int]
    # Ten times the work, and room for noise.
    ratio_max: ClassVar[float] = 13

    def __init__(self, atlas: Atlas, size: int) -> None:
        self.atlas = atlas
        self.size = size

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def work(self) -> None: ...

    @abstractmethod
    def verify(self) -> None: ...

    def write(self, name: str, content: object) -> None:
        path = self.atlas.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))

    def save_workflow(self, name: str, node: Json, **input_types: str) -> None:
        inputs = {input_name: {"type": kind} for input_name, kind in input_types.items()}
        self.write(f"workflows/{name}.yaml", {"name": name, "inputs": inputs, "nodes": [node]})

    def for_each(self, over: str) -> Json:
        return {"for_each": {"over": over, "max_items": self.size}}


def note_node(*consumes: str) -> Json:
    return {"id": "note", "type": "llm", "model": INSTANT_MODEL, "prompt": "Note.", "consumes": consumes}


def inner_workflow_node(**references: str) -> Json:
    return {"id": "each", "type": "workflow", "workflow": "inner", "with": references}


def only_output(run: Json) -> str:
    assert run["status"] == "done", run
    (output,) = run["outputs"].values()
    return Path(output["path"]).read_text()


def check_items(run: Json, count: int) -> None:
    entries = json.loads(only_output(run))
    succeeded = [entry["index"] for entry in entries if "output" in entry]
    assert succeeded == list(range(count)), f"{len(succeeded)} of {count} items succeeded"


class Pointer(Case):
    """Each item consumes one small part of a large attachment.

    The file grows by 1 kB an item, to 5 MB. At a fixed size, reading all of it for each item would still look linear.
    """

    smaller_size = 500
    prompt_name = "note.input"

    def save_workflows(self) -> None:
        self.save_workflow("outer", note_node("job#/style") | self.for_each("job#/items"))

    def prepare(self) -> None:
        self.save_workflows()
        lines = ["Some words. " * 4] * 19
        items = [{"id": n, "lines": lines} for n in range(self.size)]
        self.write("job.json", {"items": items, "style": STYLE})

    def work(self) -> None:
        self.run = self.atlas.ask("run", "outer", "task", "--attach", "job=job.json")

    def verify(self) -> None:
        check_items(self.run, self.size)
        assert self.run["totals"]["calls"] == self.size, self.run["totals"]
        prompt = self.atlas.output("cat", self.run["run_id"], self.prompt_name)
        assert STYLE in prompt, prompt


class With(Pointer):
    """Each item is a sub-workflow that is given the small part."""

    prompt_name = "each/note.input"

    def save_workflows(self) -> None:
        self.save_workflow("inner", note_node("style", "item"), style="string")
        self.save_workflow("outer", inner_workflow_node(style="job#/style") | self.for_each("job#/items"))


class WithWhole(With):
    """Each item is a sub-workflow that is given the whole attachment, and takes the small part itself."""

    def save_workflows(self) -> None:
        self.save_workflow("inner", note_node("job#/style", "item"), job="object")
        self.save_workflow("outer", inner_workflow_node(job="job") | self.for_each("job#/items"))


class Messages(Case):
    """Messages to idle members, who call no model, so that no conversation grows."""

    smaller_size = 200
    # The same team at both sizes, and large enough that nobody passes 100 unread.
    member_count = 25

    def prepare(self) -> None:
        client = self.atlas.connect("teams")
        self.team_id = None
        self.members: list[str] = []
        for n in range(self.member_count):
            member = client.call(
                "spawn_agent", team_id=self.team_id, task_name=f"member_{n}", message="Wait.", model=INSTANT_MODEL
            )
            self.team_id = member["team_id"]
            self.members.append(member["agent_id"])
        turns = client.call("wait_agent", team_id=self.team_id, targets=self.members)
        assert all(turn["status"] == "completed" for turn in turns["agents"]), turns
        client.close()

    def messages(self) -> list[tuple[str, str]]:
        return [(self.members[n % self.member_count], f"Message {n}.") for n in range(self.size)]

    def work(self) -> None:
        client = self.atlas.connect("teams")
        for target, text in self.messages():
            client.call("send_message", team_id=self.team_id, target=target, message=text)
        client.close()

    def verify(self) -> None:
        client = self.atlas.connect("teams")
        found: list[Json] = []
        last_sequence = 0
        while page := client.call("read_messages", team_id=self.team_id, after=last_sequence, limit=200)["messages"]:
            found += page
            last_sequence = page[-1]["sequence"]
        client.close()
        delivered = [(message["to"], message["text"]) for message in found]
        assert delivered == self.messages(), f"{len(delivered)} messages were kept, of {self.size}"


class Page:
    """A browser that is paired with an approval page of its own."""

    def __init__(self, atlas: Atlas) -> None:
        server = atlas.start("approvals", "--link", "--port", "0")
        assert server.stdout
        link = urlsplit(server.stdout.readline().decode().strip())
        assert link.hostname == "127.0.0.1", f"not a pairing link: {link.geturl()}"
        self.connection = HTTPConnection(link.netloc)
        self.connection.request("GET", link.path)
        paired = self.connection.getresponse()
        paired.read()
        cookie = paired.headers["Set-Cookie"].partition(";")[0]
        self.headers = {"Cookie": cookie, "X-Atlas-Request": "1"}

    def request(self, method: str, path: str, body: str | None = None) -> bytes:
        self.connection.request(method, f"/api/{path}", body, self.headers)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status == 200, (response.status, answer)
        return answer

    def gates(self) -> list[Json]:
        gates: list[Json] = json.loads(self.request("GET", "gates"))["gates"]
        return gates

    def approve(self, gate: Json) -> None:
        decision = {"gate_id": gate["gate_id"], "evidence_sha256": gate["evidence_sha256"], "decision": "approve"}
        self.request("POST", f"runs/{gate['run_id']}/approve", json.dumps(decision))


def wait_for_end(ledger: Path) -> None:
    """Follows the file, since asking Atlas would add to what is measured."""
    with ledger.open("rb") as events:
        seen = b""
        while b'"run_finished"' not in seen:
            time.sleep(0.02)
            unfinished_line = seen.rpartition(b"\n")[2]
            seen = unfinished_line + events.read()


class Gates(Case):
    """One run opens all its gates at once. The page then approves them, one straight after another."""

    smaller_size = 30

    def save_workflows(self) -> None:
        self.save_workflow("inner", {"id": "sign-off", "type": "human", "prompt": "Send it?", "consumes": ["item"]})
        self.save_workflow("outer", inner_workflow_node() | self.for_each("items"), items="array")

    def prepare(self) -> None:
        self.save_workflows()
        self.write("items.json", [f"item {n}" for n in range(self.size)])

    def work(self) -> None:
        run = self.atlas.ask("run", "outer", "task", "--attach", "items=items.json")
        assert run["status"] == "paused", run
        self.run_id = run["run_id"]
        self.ledger = self.atlas.home / "runs" / self.run_id / "events.jsonl"
        page = Page(self.atlas)
        gates = page.gates()
        assert len(gates) == self.size, f"{len(gates)} gates are open, of {self.size}"
        for gate in gates:
            page.approve(gate)
        wait_for_end(self.ledger)
        self.atlas.kill()

    def verify(self) -> None:
        run = self.atlas.ask("show", self.run_id)
        check_items(run, self.size)
        events = map(json.loads, self.ledger.read_bytes().splitlines())
        decided = sum(event["type"] == "gate_decided" for event in events)
        assert decided == self.size, f"{decided} gates were decided, of {self.size}"


class ScriptGates(Gates):
    """The same, where a script opens the gates."""

    script = """
        export const meta = { name: "outer", inputs: { items: { type: "array" } } };
        const decisions = await parallel(inputs.items.map((item) => () => gate("Send it?", { show: { item } })));
        return decisions.map((output, index) => ({ index, output }));
    """

    def save_workflows(self) -> None:
        (self.atlas.home / "workflows").mkdir()
        (self.atlas.home / "workflows/outer.js").write_text(self.script)


class NestedQuote(Case):
    """A dry run of outer items that each go over the same 3,000 inner ones."""

    smaller_size = 300
    inner_size = 3000

    def prepare(self) -> None:
        over_parts = {"for_each": {"over": "parts", "max_items": self.inner_size}}
        self.save_workflow("inner", note_node("task") | over_parts, parts="array")
        each = inner_workflow_node(task="item", parts="parts") | self.for_each("items")
        self.save_workflow("outer", each, items="array", parts="array")
        self.write("items.json", [f"item {n}" for n in range(self.size)])
        self.write("parts.json", [f"part {n}" for n in range(self.inner_size)])

    def work(self) -> None:
        attachments = ["--attach", "items=items.json", "--attach", "parts=parts.json"]
        self.preview = self.atlas.ask("run", "outer", "task", "--dry-run", *attachments)

    def verify(self) -> None:
        assert not self.preview["blockers"], self.preview["blockers"]
        quote = self.preview["quote"]
        assert quote["expected_calls"] == self.size * self.inner_size, quote


class Listing(Case):
    """`atlas runs`, ten times, in a home with one large, finished run."""

    smaller_size = 5000
    ratio_max = 2
    # A single listing is too brief to measure.
    rounds = 10

    def prepare(self) -> None:
        self.save_workflow("outer", note_node("task") | self.for_each("items"), items="array")
        self.write("items.json", [f"item {n}" for n in range(self.size)])
        self.run = self.atlas.ask("run", "outer", "task", "--attach", "items=items.json")

    def work(self) -> None:
        self.listings = [self.atlas.ask("runs") for _ in range(self.rounds)]

    def verify(self) -> None:
        check_items(self.run, self.size)
        for listing in self.listings:
            (listed,) = listing["runs"]
            assert listed["run_id"] == self.run["run_id"], listed
            assert listed["status"] == "done", listed
            assert listed["cost_usd"] == self.run["totals"]["cost_usd"], listed


CASES: dict[str, type[Case]] = {
    "pointer": Pointer,
    "with": With,
    "with-whole": WithWhole,
    "messages": Messages,
    "gates": Gates,
    "script-gates": ScriptGates,
    "nested-quote": NestedQuote,
    "list": Listing,
}
