"""Workloads with other record shapes, each with a model of what its mapping must produce."""

import dataclasses
import json
import random
from collections.abc import Callable

from .workloads import Record, Workload, encode_json

WORDS = ["docs", "pricing", "blog", "straße", "search", "cart", "account", "help", "news", "shop"]
AGENTS = ["Mozilla/5.0 (X11; Linux x86_64) Firefox/141.0", "Mozilla/5.0 (iPhone) Safari/604.1", "curl/8.14.1"]


def generate_page_view(rng: random.Random) -> Record:
    """Synthetic, and about 300 bytes. One in a hundred has no duration, and faults."""
    view: Record = {
        "id": rng.getrandbits(48),
        "at": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}T{rng.randrange(24):02}:{rng.randrange(60):02}:00Z",
        "user": {"id": rng.randrange(10**6), "plan": rng.choice(["free", "team", "business"])},
        "method": rng.choice(["get", "get", "post"]),
        "page": "/" + "/".join(rng.choices(WORDS, k=rng.randint(1, 4))),
        "status": rng.choice([200, 200, 200, 304, 404, 503]),
        "ms": None if rng.random() < 0.01 else rng.randrange(1, 900),
        "agent": rng.choice(AGENTS),
        "session": f"{rng.getrandbits(128):032x}",
        "tags": rng.sample(WORDS, rng.randrange(3)),
    }
    if rng.random() < 0.4:
        view["referrer"] = f"https://{rng.choice(WORDS)}.example.org/"
    return view


def build_generator(count: int, encode: Callable[[Record, random.Random], bytes]) -> Callable[[], list[bytes]]:
    def generate_values() -> list[bytes]:
        rng = random.Random(2)
        return [encode(generate_page_view(rng), rng) for _ in range(count)]

    return generate_values


def encode_small(view: Record, _: random.Random) -> bytes:
    return encode_json({name: view[name] for name in ("method", "status", "ms")} | {"id": view["id"] % 10**6})


def encode_large(view: Record, rng: random.Random) -> bytes:
    return encode_json(view | {"history": [generate_page_view(rng) for _ in range(1750)]})


def encode_with_many_keys(view: Record, rng: random.Random) -> bytes:
    return encode_json({f"metric_{n}": rng.choice([rng.randrange(999), rng.choice(WORDS)]) for n in range(490)} | view)


def encode_shuffled(view: Record, rng: random.Random) -> bytes:
    return encode_json(dict(rng.sample(list(view.items()), len(view))))


def encode_log_line(view: Record, _: random.Random) -> bytes:
    return f"{view['at']} {view['method']} {view['page']} {view['status']} {view['ms']} {view['agent']}".encode()


def enrich_page_view(value: bytes) -> Record | None:
    view: Record = json.loads(value)
    if view["ms"] is None:
        return None
    view.pop("agent", None)
    return view | {"method": view["method"].upper(), "us": view["ms"] * 1000, "failed": view["status"] >= 500}


def parse_log_line(value: bytes) -> Record | None:
    timestamp, _, page, status, ms, *_ = value.decode().split(" ")
    return None if ms == "None" else {"at": timestamp, "page": page, "status": int(status), "ms": int(ms)}


VIEWS = Workload(
    build_generator(50_000, lambda view, _: encode_json(view)), enrich_page_view, "mutation", "views", 1_500_000
)
HEADERS = tuple((f"x-header-{number}", f"value-{number:08}".encode()) for number in range(20))


def build_view_workload(
    record_count: int, value_count: int, encode: Callable[[Record, random.Random], bytes]
) -> Workload:
    return dataclasses.replace(VIEWS, generate_values=build_generator(value_count, encode), record_count=record_count)


SHAPES = {
    "50-bytes": build_view_workload(2_000_000, 50_000, encode_small),
    "500-kb": build_view_workload(2_500, 50, encode_large),
    "500-keys": build_view_workload(120_000, 2_000, encode_with_many_keys),
    "random-order": build_view_workload(1_500_000, 50_000, encode_shuffled),
    "pretty": build_view_workload(1_200_000, 50_000, lambda view, _: json.dumps(view, indent=2).encode()),
    "20-headers": dataclasses.replace(VIEWS, headers=HEADERS, record_count=600_000),
    "lz4": dataclasses.replace(VIEWS, input_compression="lz4"),
    "zstd": dataclasses.replace(VIEWS, input_compression="zstd"),
    "text": Workload(build_generator(50_000, encode_log_line), parse_log_line, "mapping", "lines", 1_500_000),
}
