#!/usr/bin/env python3
"""One Kafka broker on loopback that refuses topic settings as a serverless service does.

serverless_kafka.py DIR    starts it; `local_kafka.py stop DIR` stops it
"""

import subprocess
import sys
from pathlib import Path

from local_kafka import Cluster, resolve_class_path


def start_broker(directory: Path) -> None:
    jars = resolve_class_path(Path(__file__).with_name("pom.xml"), "kafka")
    source = Path(__file__).with_name("ServerlessPolicy.java")
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", directory / "classes", source], check=True)
    cluster = Cluster(directory)
    cluster.java_options = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}:{directory / 'classes'}"]
    settings = {"create.topic.policy.class.name": "ServerlessPolicy", "log.cleaner.dedupe.buffer.size": str(4 << 20)}
    cluster.start(1, settings)


if __name__ == "__main__":
    start_broker(Path(sys.argv[1]).resolve())
