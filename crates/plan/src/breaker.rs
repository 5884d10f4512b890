//! The settings of a stage's circuit breaker.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breaker {
    /// Whether a record that fails transiently is held until another has shown that there is no outage.
    pub holds: bool,
    pub fault_ratio: Option<FaultRatio>,
}

/// The ratio of faults above which a stage pauses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FaultRatio {
    /// The maximum ratio, from 0 to below 1.
    pub most: f64,
    pub window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Records(u64),
    Time(Duration),
}
