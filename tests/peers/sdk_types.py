"""Checks recorded requests against the request types of the vendors' own SDKs, and prints how many of each kind passed.

Usage: sdk_types.py REQUESTS.jsonl, where each line has a `path`, such as /openai/v1/responses, and a `body`.
pydantic is no use here: it checks the SDKs' `Iterable` fields only when they are iterated.
"""

import json
import sys
from collections import Counter, abc
from functools import cache
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from groq.types.chat.completion_create_params import (
    CompletionCreateParams as GroqParams,
)
from mistralai.client.models import ChatCompletionStreamRequestTypedDict
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

TYPES = {
    "openai chat": CompletionCreateParamsStreaming,
    "openai responses": ResponseCreateParamsStreaming,
    "anthropic messages": MessageCreateParamsStreaming,
    "groq chat": GroqParams,
    "mistral chat": ChatCompletionStreamRequestTypedDict,
}
# Mistral's types use Python's name for a field where the wire has another.
RENAMED = {"schema_definition": "schema"}


@cache
def fields(kind):
    return {RENAMED.get(name, name): hint for name, hint in get_type_hints(kind, include_extras=True).items()}


def fault_in_object(value, kind, place):
    if not isinstance(value, dict):
        return f"{place} is not an object"
    known = fields(kind)
    required = {name for name, hint in known.items() if get_origin(hint) is Required}
    if odd := (value.keys() - known.keys()) | (required - value.keys()):
        return f"{place} has or lacks {sorted(odd)}, as a {kind.__name__}"
    return next(filter(None, (fault(inner, known[name], f"{place}.{name}") for name, inner in value.items())), None)


def fault(value, kind, place):
    """Why `value` is not of this type, or None."""
    kind = getattr(kind, "__value__", kind) if type(kind).__name__ == "TypeAliasType" and not get_args(kind) else kind
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return None
    if is_typeddict(kind):
        return fault_in_object(value, kind, place)
    if origin in (Required, NotRequired, Annotated):
        return fault(value, arguments[0], place)
    if origin in (Union, UnionType) or type(origin).__name__ == "TypeAliasType":
        faults = [fault(value, choice, place) for choice in arguments]
        return max(faults, key=lambda one: len(one.split()[0])) if all(faults) else None
    if origin is Literal:
        return None if value in arguments else f"{place} is {value!r}"
    if origin in (dict, abc.Mapping):
        is_right = isinstance(value, dict)
    elif origin is not None:
        if not isinstance(value, list):
            return f"{place} is not a list"
        faults = (fault(item, arguments[0], f"{place}[{index}]") for index, item in enumerate(value))
        return next(filter(None, faults), None)
    else:
        is_right = type(value) in ((int, float) if kind is float else (kind,))
    return None if is_right else f"{place} is not {kind}"


def main():
    passed = Counter()
    with open(sys.argv[1], encoding="utf-8") as lines:
        requests = [json.loads(line) for line in lines]
    for request in requests:
        parts, body = request["path"].split("/"), request["body"]
        name = f"{parts[1]} {parts[3]}"
        if name not in TYPES:
            continue
        # The SDK has dropped this field, though the API still takes it for the 4.5 models.
        if "-4-5" in body["model"]:
            body.pop("temperature", None)
        if found := fault(body, TYPES[name], "request"):
            sys.exit(f"{name}: {found}\n{json.dumps(body)}")
        history = "input" if "input" in body else "messages"
        spoiled = {**body, history: [*body[history], {"role": "user", "content": "x", "stray": 1}]}
        if not fault(spoiled, TYPES[name], "request"):
            sys.exit(f"{name}: this check would have passed a wrong request")
        passed[name] += 1
    print(json.dumps(passed))


main()
