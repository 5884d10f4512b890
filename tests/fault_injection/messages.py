"""All the message text of Catchment that the suite depends on, as regular expressions."""

# Stage states in /healthz.
RUNNING = "running"
WAITING = "waiting"
PAUSED = "paused"
STOPPED = "stopped"

# Causes in /healthz.
AUTHORIZATION_FAILED = "(?i)authoriz"
CIRCUIT_BREAKER_OPEN = r"stages\.second\.processors\.0"  # The path of the step that no record passes.
DISK_FULL = "(?i)disk"
OFFSETS_EXPIRED = r"offsets\.retention\.minutes"
MISSED_RECORD_COUNT = r"\b{count} records"
TRUNCATION = r"partition {partition} of .* truncated to offset {offset}\b"

# Log lines.
HEARTBEAT_TIMED_OUT = "Timed out ConsumerGroupHeartbeatRequest"
JOIN_TIMED_OUT = r"(?i)(cannot|not|failed to) join|join.*(timed out|timeout)"
PANIC = r"(?i)panic|supervisor.* fail"
REWIND = r'(?:rewound to the committed offsets after an abort|assigned a partition) stage="second"(?: partition=(\d+))?'
