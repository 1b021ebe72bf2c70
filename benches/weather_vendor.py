"""A loopback vendor with rate limits, an outage and broken connections."""

import asyncio
import copy
import json
import math
from collections import deque
from dataclasses import dataclass, field

from vendor import Connection, streamed

LATENCY_S = 0.1
OUTPUT_TOKENS = 50
ANSWERS_BEFORE_OUTAGE = 100


@dataclass
class Limit:
    amount: int
    period_s: int
    is_bucket: bool
    unit: str = "requests"
    used: float = 0
    updated: float = 0

    def cost(self, tokens: int) -> int:
        return tokens if self.unit == "tokens" else 1

    def wait(self, now: float, tokens: int) -> float:
        """How long until there is room for this request."""
        if self.is_bucket:
            self.used = max(0, self.used - (now - self.updated) * self.amount / self.period_s)
        elif now // self.period_s > self.updated // self.period_s:
            self.used = 0
        self.updated = now
        lacking = self.used + self.cost(tokens) - self.amount
        if lacking <= 0:
            return 0
        return lacking * self.period_s / self.amount if self.is_bucket else self.period_s - now % self.period_s

    def headers(self) -> str:
        reset = self.used * self.period_s / self.amount if self.is_bucket else self.period_s - self.updated % self.period_s
        values = {"limit": self.amount, "remaining": int(self.amount - self.used), "reset": f"{reset:.3f}s"}
        return "".join(f"x-ratelimit-{name}-{self.unit}: {value}\r\n" for name, value in values.items())


@dataclass
class Refusal:
    status: int
    wait_s: float
    message: str


@dataclass
class Weather:
    """Its times run from the first request."""

    limits: list[Limit] = field(default_factory=list)
    sends_retry_after: bool = False
    sends_quotas: bool = False
    outage_s: float = 0
    resets_one_in: int = 0
    taken: int = 0
    outage_ends: float = 0

    def admit(self, now: float, tokens: int) -> Refusal | None:
        if now < self.outage_ends:
            return Refusal(503, self.outage_ends - now, "The service is unavailable.")
        for limit in self.limits:
            if wait_s := limit.wait(now, tokens):
                period = "min" if limit.period_s == 60 else "second"
                return Refusal(429, wait_s, f"Rate limit reached on {limit.unit} per {period}.")
        for limit in self.limits:
            limit.used += limit.cost(tokens)
        self.taken += 1
        if self.taken == ANSWERS_BEFORE_OUTAGE:
            self.outage_ends = now + self.outage_s
        return None

    def breaks_off(self) -> bool:
        return self.resets_one_in > 0 and self.taken % self.resets_one_in == 0

    def least_time(self, prompts: list[str], concurrency: int) -> float:
        """What a client takes that knows this weather exactly."""
        weather = copy.deepcopy(self)
        due, free_at, now = deque(prompts), deque([0.0] * concurrency), 0.0
        while due:
            now = max(now, free_at.popleft())
            while refusal := weather.admit(now, tokens_of(due[0])):
                now += refusal.wait_s + 1e-6
            free_at.append(now + LATENCY_S)
            if not weather.breaks_off():
                due.popleft()
        return now + LATENCY_S


def tokens_of(prompt: str) -> int:
    return len(prompt) // 3 + OUTPUT_TOKENS


@dataclass
class Record:
    weather: Weather
    began: float | None = None
    refused: int = 0
    answered: list[str] = field(default_factory=list)


def connection_for(record: Record) -> type[Connection]:
    weather = record.weather

    def reply(status: int, headers: str, body: str) -> bytes:
        quotas = "".join(limit.headers() for limit in weather.limits if weather.sends_quotas)
        return f"HTTP/1.1 {status} X\r\n{headers}{quotas}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    class Stormy(Connection):
        def answer(self, model: str, prompt: str) -> None:
            now = asyncio.get_running_loop().time()
            record.began = record.began or now
            if refusal := weather.admit(now - record.began, tokens_of(prompt)):
                record.refused += 1
                is_named = weather.sends_retry_after and refusal.status == 429
                headers = f"Retry-After: {math.ceil(refusal.wait_s)}\r\n" if is_named else ""
                self.send(5, reply(refusal.status, headers, json.dumps({"error": {"message": refusal.message}})))
            elif weather.breaks_off():
                self.transport.abort()
            else:
                record.answered.append(prompt)
                events = streamed(prompt, f"Reply {len(record.answered)}.")
                self.send(LATENCY_S * 1000, reply(200, "Content-Type: text/event-stream\r\n", events))

    return Stormy
