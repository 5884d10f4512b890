//! Keeps a storm of one cause from flooding the logs.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// How many lines of one cause are written in each window.
const ALLOWED: u64 = 5;
const WINDOW: Duration = Duration::from_secs(10);
/// Causes past this many in one window count as one.
const MOST_CAUSES: usize = 1000;
const REPORTS: &str = "catchment::repeats";

/// Counts the warnings and errors of each cause. Lines of the `log` processor are the user's own, and all pass.
#[derive(Clone, Default)]
pub struct Repeats(Arc<Mutex<HashMap<Cause, Seen>>>);

/// A line's stage, step and message, the last without its digits.
#[derive(Default, PartialEq, Eq, Hash)]
struct Cause {
    stage: String,
    path: String,
    message: String,
}

struct Seen {
    count: u64,
    first: String,
}

impl Visit for Cause {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "stage" => self.stage.push_str(value),
            "path" => self.path.push_str(value),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            _ = write!(self.message, "{value:?}");
        }
    }
}

impl Repeats {
    pub fn start() -> Self {
        let repeats = Self::default();
        let reporter = repeats.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(WINDOW);
                reporter.report();
            }
        });
        repeats
    }

    /// Says what was left out, and begins a new window.
    pub fn report(&self) {
        let seen = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        for (Cause { stage, .. }, Seen { count, first }) in seen.into_iter().filter(|(_, seen)| seen.count > ALLOWED) {
            let repeats = count - ALLOWED;
            tracing::warn!(target: REPORTS, stage, repeats, "left out {repeats} more lines like this: {first}");
        }
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN || [REPORTS, "catchment::user"].contains(&event.metadata().target())
        {
            return true;
        }
        let mut cause = Cause::default();
        event.record(&mut cause);
        let first = cause.message.clone();
        cause.message.retain(|character| !character.is_ascii_digit());
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.len() >= MOST_CAUSES && !seen.contains_key(&cause) {
            cause = Cause::default();
        }
        let seen = seen.entry(cause).or_insert(Seen { count: 0, first });
        seen.count += 1;
        seen.count <= ALLOWED
    }
}
