"""Generates large topologies, with long names that differ only at their ends."""

import random

import yaml

DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
DOMAINS = ("orders", "payments", "shipments", "customers")
DOMAIN_STAGE_COUNT = 25


def format_stage_name(index: int) -> str:
    return f"{DOMAINS[index // DOMAIN_STAGE_COUNT]}_enrich_with_account_details_{index}"


def generate_topology(stage_count: int) -> str:
    """Stages read the outputs of random earlier ones, so edges skip ranks. Each fails a record with no number `n`."""
    generator = random.Random(stage_count)
    stages: dict[str, object] = {}
    streams: list[str] = []
    for index in range(stage_count):
        domain = DOMAINS[index // DOMAIN_STAGE_COUNT]
        if index % DOMAIN_STAGE_COUNT == 0:
            # The last domain is not connected to the others.
            streams = [f"T.{domain}.raw", *(streams[-1:] if domain != DOMAINS[-1] else [])]
        input_count = min(len(streams), 2 if index % 5 == 0 else 1)
        output = f"T.{domain}.v{index}"
        routes = [{"check": "this.n > 100", "stream": f"{output}.large"}, {"stream": output}]
        stages[format_stage_name(index)] = {
            "from": generator.sample(streams, input_count),
            "processors": [{"mutation": "root.twice = this.n * 2"}],
            "to": routes if index % 8 == 1 else output,
            "tombstones": "drop",
        }
        streams.append(output)
    inputs = {f"T.{domain}.raw": {} for domain in DOMAINS[: (stage_count - 1) // DOMAIN_STAGE_COUNT + 1]}
    return yaml.safe_dump({"streams": inputs, "stages": stages}, sort_keys=False)
