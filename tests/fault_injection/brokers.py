"""The suite's Kafka cluster. Nodes connect through the proxy, as a user with ACLs. The suite connects directly."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, ElectionType, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient, NewTopic, OffsetSpec
from local_kafka import Cluster, build_java_command, find_free_ports

from .groups import REQUEST_TIMEOUT_SECONDS, GroupDescriber
from .polling import wait_until
from .proxy import Proxy

type Offsets = dict[tuple[str, int], int]

USER, PASSWORD = "node", "fault-injection"
UNLIMITED_BYTES_PER_SECOND = 1 << 40
# The brokers are short-lived and share few cores, so these options favour start-up time over throughput.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ParallelGCThreads=1 -Xms256m"
SETTINGS = {
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXIED:SASL_PLAINTEXT",
    "listener.name.proxied.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.proxied.plain.sasl.jaas.config": (
        f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "super.users": "User:ANONYMOUS",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.min.session.timeout.ms": "1000",
    "group.consumer.session.timeout.ms": "5000",
    "group.consumer.min.heartbeat.interval.ms": "100",
    "group.consumer.heartbeat.interval.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
    "broker.heartbeat.interval.ms": "1000",
    "leader.imbalance.check.interval.seconds": "20",
    "log.cleaner.dedupe.buffer.size": "4194304",
    "num.network.threads": "1",
    "num.io.threads": "3",
}


class ProxiedCluster(Cluster):
    def __init__(self, directory: Path, proxy: Proxy) -> None:
        super().__init__(directory)
        self.proxy = proxy

    def customize_settings(self, broker_id: int, settings: dict[str, object]) -> None:
        (port,) = find_free_ports(1)
        direct, proxied = self.bootstrap.split(",")[broker_id - 1], self.proxy.addresses[broker_id - 1]
        settings["listeners"] = f"{settings['listeners']},PROXIED://127.0.0.1:{port}"
        settings["advertised.listeners"] = f"PLAINTEXT://{direct},PROXIED://{proxied}"
        self.proxy.start_listener(broker_id, port)


def get_single_result(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result()


class Brokers:
    def __init__(self, cluster: Cluster, proxy: Proxy) -> None:
        self.cluster, self.proxy = cluster, proxy
        self.client_settings: dict[str, Any] = {
            "bootstrap.servers": cluster.bootstrap,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin = AdminClient(self.client_settings)
        self.describe_group = GroupDescriber(cluster.bootstrap).describe_group

    @classmethod
    @contextlib.contextmanager
    def start(cls, directory: Path, broker_count: int) -> Iterator[Brokers]:
        os.environ["JAVA_TOOL_OPTIONS"] = JVM_OPTIONS
        proxy = Proxy(broker_count)
        cluster = ProxiedCluster(directory, proxy)
        try:
            brokers = cls(cluster.start(broker_count, SETTINGS), proxy)
            brokers.wait_until_in_sync()
            # A topic that has any ACL denies every user that no ACL allows.
            brokers._create_acl(AclBinding("TOPIC", "*", "LITERAL", f"User:{USER}", "*", "ALL", "ALLOW"))
            yield brokers
        finally:
            cluster.stop()

    def _create_acl(self, binding: AclBinding) -> None:
        wait_until("the creation of an ACL", lambda: get_single_result(self.admin.create_acls([binding])) is None)

    def wait_until_in_sync(self) -> None:
        """Waits until every broker is registered and every replica is in sync."""

        def is_in_sync() -> bool:
            metadata = self.admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS)
            partitions = [each for topic in metadata.topics.values() for each in topic.partitions.values()]
            has_all_brokers = len(metadata.brokers) == len(self.cluster.broker_ids)
            return has_all_brokers and all(len(each.isrs) == len(each.replicas) for each in partitions)

        wait_until("all brokers to be in sync", is_in_sync)

    def create_topics(self, topics: list[str], partition_count: int, **options: Any) -> None:
        def try_create() -> bool:
            new_topics = [NewTopic(topic, partition_count, **options) for topic in topics]
            for future in self.admin.create_topics(new_topics, request_timeout=REQUEST_TIMEOUT_SECONDS).values():
                if (error := future.exception()) and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error
            return len(self.get_end_offsets(topics)) == partition_count * len(topics)

        wait_until(f"the creation of {topics}", try_create)

    def create_input_topic(self, topic: str, partition_count: int) -> None:
        """Its partitions have two replicas, so that two broker failures take them, and no others, offline."""
        ids = self.cluster.broker_ids
        replicas = [[ids[(index + each) % len(ids)] for each in (0, 1)][: len(ids)] for index in range(partition_count)]
        self.create_topics([topic], partition_count, replica_assignment=replicas, config={"min.insync.replicas": "1"})

    def delete_topic(self, topic: str) -> None:
        get_single_result(self.admin.delete_topics([topic]))
        wait_until(f"the deletion of {topic}", lambda: topic not in self.list_topics())

    def delete_all_topics(self) -> None:
        """Keeps Kafka's internal topics."""

        def list_user_topics() -> list[str]:
            return [topic for topic in self.list_topics() if not topic.startswith("__")]

        if topics := list_user_topics():
            for future in self.admin.delete_topics(topics).values():
                future.result()
        wait_until("the deletion of all topics", lambda: not list_user_topics())

    def list_topics(self) -> list[str]:
        return list(self.admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS).topics)

    def get_replicas(self, topic: str) -> dict[int, set[int]]:
        partitions = self.admin.list_topics(topic, timeout=REQUEST_TIMEOUT_SECONDS).topics[topic].partitions
        return {index: set(partition.replicas) for index, partition in partitions.items()}

    def elect_unclean_leader(self, topic: str, partitions: list[int], broker_id: int) -> None:
        """`broker_id` is the only live replica of `partitions`."""

        def try_elect() -> bool:
            targets = [TopicPartition(topic, partition) for partition in partitions]
            # The client raises SystemError for either timeout argument of this method.
            self.admin.elect_leaders(ElectionType.UNCLEAN, targets).result()
            leaders = self.get_leaders(topic)
            return all(leaders[partition] == broker_id for partition in partitions)

        wait_until(f"the unclean election of broker {broker_id}", try_elect)

    @contextlib.contextmanager
    def limit_produce_rate(self, bytes_per_second: int) -> Iterator[None]:
        """Sets a quota on each broker, which all nodes share."""

        def set_quota(rate: int) -> None:
            target = ["--bootstrap-server", self.cluster.bootstrap, "--user", USER]
            change = ["--alter", "--add-config", f"producer_byte_rate={rate}"]
            command = build_java_command("org.apache.kafka.tools.ConfigCommand", *target, *change)
            wait_until("a quota change", lambda: subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0)

        set_quota(bytes_per_second)
        try:
            yield
        finally:
            set_quota(UNLIMITED_BYTES_PER_SECOND)  # Unlike a deletion, this can be repeated after a timeout.

    @contextlib.contextmanager
    def deny_writes(self, topic: str) -> Iterator[None]:
        rule = ["TOPIC", topic, "LITERAL", f"User:{USER}", "*", "WRITE", "DENY"]
        self._create_acl(AclBinding(*rule))
        try:
            yield
        finally:
            filters = [AclBindingFilter(*rule)]
            wait_until("the deletion of an ACL", lambda: get_single_result(self.admin.delete_acls(filters)) is not None)

    def get_leaders(self, topic: str) -> dict[int, int]:
        """Maps each partition to the id of its leader."""
        metadata = self.admin.list_topics(topic, timeout=REQUEST_TIMEOUT_SECONDS).topics[topic]
        if metadata.error:
            raise KafkaException(metadata.error)
        return {index: partition.leader for index, partition in metadata.partitions.items()}

    def _list_partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        return [TopicPartition(topic, partition) for topic in topics for partition in self.get_leaders(topic)]

    def get_end_offsets(
        self, topics: Iterable[str], isolation_level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED
    ) -> Offsets:
        specs = {partition: OffsetSpec.latest() for partition in self._list_partitions(topics)}
        futures = self.admin.list_offsets(
            specs, isolation_level=isolation_level, request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        return {(each.topic, each.partition): future.result().offset for each, future in futures.items()}

    def get_committed_offsets(self, group: str, topics: Iterable[str], require_stable: bool = False) -> Offsets:
        """With `require_stable`, this fails while an open transaction includes any of the offsets.

        It uses a consumer, because the admin client crashes if the coordinator moves during this request.
        """
        isolation_level = "read_committed" if require_stable else "read_uncommitted"
        settings = {**self.client_settings, "group.id": group, "isolation.level": isolation_level}
        with contextlib.closing(Consumer(settings)) as consumer:
            response = consumer.committed(self._list_partitions(topics), timeout=REQUEST_TIMEOUT_SECONDS)
        for each in response:
            if each.error:
                raise KafkaException(each.error)
        return {(each.topic, each.partition): max(each.offset, 0) for each in response}

    def get_assignment_sizes(self, group: str) -> dict[str, int]:
        """Maps the client id of each member to its number of assigned partitions."""
        return dict(sorted(self.describe_group(group).members))
