//! Durations as the plan takes them.

use std::time::Duration;

use catchment_config::{self as config, Spanned};

pub(crate) fn to_duration(Spanned { value, span }: Spanned<config::Duration>) -> Spanned<Duration> {
    Spanned { value: value.0, span }
}
