//! The node's limits of memory and of open files.

use bytesize::ByteSize;
use catchment_config::Diagnostic;

const MIN_MEMORY: ByteSize = ByteSize::mib(16);
/// For the listener, its connections, the control topic's clients and the files of the topology.
const NODE_FILE_COUNT: u64 = 64;
/// A Kafka worker has three clients, each with sockets and wake-up pipes for each broker. This is for one broker.
const KAFKA_FILES_PER_WORKER: u64 = 32;
const EMBEDDED_FILES_PER_WORKER: u64 = 8;

pub fn parse_memory(text: &str) -> Result<ByteSize, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= MIN_MEMORY);
    size.ok_or_else(|| format!("expected a size of at least {MIN_MEMORY} with its unit, such as 512MiB or 2GiB"))
}

/// Raises the soft limit of open files to the hard limit, and fails if that is too low for `worker_count` workers.
/// Returns how many more it allows.
pub fn raise_file_limit(worker_count: usize, is_embedded: bool) -> Result<usize, Diagnostic> {
    let files_per_worker = if is_embedded { EMBEDDED_FILES_PER_WORKER } else { KAFKA_FILES_PER_WORKER };
    let required = NODE_FILE_COUNT + worker_count as u64 * files_per_worker;
    let limit = rlimit::increase_nofile_limit(u64::MAX)
        .map_err(|error| Diagnostic::new(format!("cannot raise the limit of open files: {error}")))?;
    if limit >= required {
        return Ok(usize::try_from((limit - required) / files_per_worker).unwrap_or(usize::MAX));
    }
    let message = format!("{worker_count} workers need at least {required} open files, but the hard limit is {limit}");
    Err(Diagnostic::new(message)
        .help("raise it (`ulimit -Hn`, or LimitNOFILE in systemd), or run fewer stages here with --stages"))
}
