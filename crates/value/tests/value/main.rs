//! Tests of values through their public interface.

mod decimals;
mod documents;
mod json;
mod objects;
mod stored;

use proptest::test_runner::{Config, RngSeed};

fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(20_130_101), failure_persistence: None, ..Config::default() }
}
