//! Runs the binary, and watches what it does through clients that share no code with it.

mod client;
pub mod confluent;
mod job;
mod kafka;
pub mod postgres;
mod process;
mod record;
pub mod registry;
pub mod secured;
mod service;

use std::time::{Duration, Instant};

pub use client::{Client, Reply};
pub use job::{Job, Log, Summary};
pub use kafka::bootstrap;
pub use process::{Ended, Process};
pub use record::{Record, numbers, texts};
pub use service::Service;

/// How long anything may take. It is only there to turn a hang into a failure.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// One stage, `double`, that fails a record whose `n` is no number.
pub const DOUBLE: &str = "
stages:
  double:
    from: T.in
    processors: [{mutation: root.twice = this.n * 2}]
    to: T.out
";

/// A collector of that stage's faults.
pub const COLLECT: &str = "
collectors:
  errors: {from: '!double', to: T.errors}
";

/// Makes two tests of each function that takes a [`Log`].
macro_rules! on_both_logs {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_kafka() {
                super::$test($crate::harness::Log::Kafka);
            }

            #[test]
            fn on_the_embedded_log() {
                super::$test($crate::harness::Log::Embedded);
            }
        }
    )*};
}

/// The project's root.
pub fn root() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The fenced blocks of a page that are in one language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(root().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

/// A value that [`DOUBLE`] writes.
pub fn good(id: u64) -> String {
    format!(r#"{{"id":{id},"n":{id}}}"#)
}

/// A value that [`DOUBLE`] faults.
pub fn bad(id: u64) -> String {
    format!(r#"{{"id":{id},"n":"x"}}"#)
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A seeded stream of numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ (mixed >> 31)) % bound
    }

    /// Bytes that do not compress.
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.below(256) as u8).collect()
    }

    /// Text that hardly compresses.
    pub fn letters(&mut self, length: usize) -> String {
        (0..length).map(|_| char::from(b'a' + self.below(26) as u8)).collect()
    }
}
