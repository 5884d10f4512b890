#!/usr/bin/env python3
"""One Kafka broker on loopback, with ACLs and a listener for each authentication method. Needs openssl too.

secured_kafka.py DIR    starts it; `local_kafka.py stop DIR` stops it

DIR/LISTENER contains each listener's address, and DIR/NAME.pem and NAME.key each certificate and key. The user `admin`
may do anything, and `guest` nothing. The plain listener in DIR/bootstrap is for test set-up.
"""

import os
import subprocess
import sys
from pathlib import Path

from local_kafka import Cluster, find_free_ports

PROTOCOLS = {"tls": "SSL", "mtls": "SSL", "plain": "SASL_SSL", "scram": "SASL_SSL", "oauth": "SASL_SSL"}
PASSWORD = "correct-horse-battery"


def create_certificate(directory: Path, name: str, signer: str | None) -> None:
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    request += ["-days", "2", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if signer:
        request += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(request, cwd=directory, check=True, capture_output=True)


def build_sasl_settings(listener: str, mechanism: str, module: str, options: str = "") -> dict[str, str]:
    jaas = f"org.apache.kafka.common.security.{module} required {options};"
    return {
        f"listener.name.{listener}.sasl.enabled.mechanisms": mechanism,
        f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": jaas,
    }


def start_broker(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, signer in [("ca", None), ("untrusted", None), ("broker", "ca"), ("admin", "ca")]:
        create_certificate(directory, name, signer)
    (directory / "keystore.pem").write_text(
        (directory / "broker.key").read_text() + (directory / "broker.pem").read_text()
    )
    addresses = {
        name: f"127.0.0.1:{port}" for name, port in zip(PROTOCOLS, find_free_ports(len(PROTOCOLS)), strict=True)
    }
    for name, address in addresses.items():
        (directory / name).write_text(address)
    protocols = {"plaintext": "PLAINTEXT", "controller": "PLAINTEXT", **PROTOCOLS}
    settings = {
        "listener.security.protocol.map": ",".join(f"{name.upper()}:{kind}" for name, kind in protocols.items()),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(directory / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(directory / "ca.pem"),
        "listener.name.mtls.ssl.client.auth": "required",
        **build_sasl_settings(
            "plain", "PLAIN", "plain.PlainLoginModule", f'user_admin="{PASSWORD}" user_guest="{PASSWORD}"'
        ),
        **build_sasl_settings("scram", "SCRAM-SHA-512", "scram.ScramLoginModule"),
        # The broker accepts unsigned tokens, and closes a connection when its token expires.
        **build_sasl_settings(
            "oauth", "OAUTHBEARER", "oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="admin"'
        ),
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": "3600000",
        "num.network.threads": "1",
        "log.cleaner.dedupe.buffer.size": str(4 << 20),
    }
    os.environ["_JAVA_OPTIONS"] = "-Xmx384m -XX:TieredStopAtLevel=1"
    listeners = [f"{name.upper()}://{address}" for name, address in addresses.items()]
    Cluster(directory).start(1, settings, listeners, ["--add-scram", f"SCRAM-SHA-512=[name=admin,password={PASSWORD}]"])


if __name__ == "__main__":
    start_broker(Path(sys.argv[1]).resolve())
