//! The `catchment` binary.

/// It also replaces `malloc`, which librdkafka calls for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    catchment::main(&catchment::processors::Registry::default())
}
