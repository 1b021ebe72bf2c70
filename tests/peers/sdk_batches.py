"""Drives the mock batch APIs with the vendors' own SDKs, which check each answer against their types."""

import json
import sys

import anthropic
import openai

MESSAGES = [{"role": "user", "content": "Hello"}]


def on_openai(url):
    client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key="made-up", _strict_response_validation=True)

    def create(**extra_fields):
        endpoint = "/v1/chat/completions"
        body = {"model": "gpt-6.1-sol", "messages": MESSAGES}
        lines = [
            json.dumps({"custom_id": name, "method": "POST", "url": endpoint, "body": body | extra})
            for name, extra in extra_fields.items()
        ]
        file = client.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
        return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h").id

    ids = [create(good={}), create(bad={"max_tokens": 5}), client.batches.cancel(create(cancelled={})).id]
    results = {}
    for batch in map(client.batches.retrieve, ids):
        for line in client.files.content(batch.output_file_id or batch.error_file_id).text.splitlines():
            result = json.loads(line)
            response = result["response"]
            results[result["custom_id"]] = response["status_code"] if response else result["error"]["code"]
    return results | {"listed": len(list(client.batches.list()))}


def on_anthropic(url):
    client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="made-up", _strict_response_validation=True)
    batches = client.messages.batches

    def create(**extra_fields):
        params = {"model": "claude-sonnet-5-5", "max_tokens": 100, "messages": MESSAGES}
        requests = [{"custom_id": name, "params": params | extra} for name, extra in extra_fields.items()]
        return batches.create(requests=requests).id

    ids = [create(good={}), create(bad={"max_tokens": 10**6}), batches.cancel(create(cancelled={})).id]
    results = {entry.custom_id: entry.result.type for batch in ids for entry in batches.results(batch)}
    return results | {"listed": len(list(batches.list()))}


print(json.dumps({"openai": on_openai(sys.argv[1]), "anthropic": on_anthropic(sys.argv[1])}))
