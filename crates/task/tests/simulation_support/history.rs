//! The virtual clock, and the history of the simulation that runs on this thread.

use std::cell::{Cell, RefCell};
use std::fmt;

/// The name of each event, with its time.
pub type History = Vec<(i64, &'static str)>;

thread_local! {
    static START_TIME_MS: Cell<i64> = const { Cell::new(0) };
    static NOW_MS: Cell<i64> = const { Cell::new(0) };
    static IS_TRACED: Cell<bool> = const { Cell::new(false) };
    static HISTORY: RefCell<History> = const { RefCell::new(Vec::new()) };
}

pub fn start_history(start_time_ms: i64, is_traced: bool) {
    START_TIME_MS.set(start_time_ms);
    NOW_MS.set(start_time_ms);
    IS_TRACED.set(is_traced);
    HISTORY.take();
}

pub fn take_history() -> History {
    HISTORY.take()
}

pub fn get_time_ms() -> i64 {
    NOW_MS.get()
}

pub fn advance_clock(duration_ms: i64) {
    NOW_MS.set(NOW_MS.get() + duration_ms);
}

pub fn print_trace(text: fmt::Arguments<'_>) {
    if IS_TRACED.get() {
        println!("{:>7} ms  {text}", get_time_ms() - START_TIME_MS.get());
    }
}

pub fn record_event(name: &'static str, details: fmt::Arguments<'_>) {
    HISTORY.with_borrow_mut(|history| history.push((get_time_ms(), name)));
    print_trace(format_args!("{name}: {details}"));
}

/// Defines a simulation's kinds of event. It must stand in the module `crate::events`.
macro_rules! define_events {
    ($($name:ident),* $(,)?) => {
        pub enum Event { $($name),* }

        pub const EVENT_NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}
pub(crate) use define_events;

macro_rules! log_event {
    ($event:ident, $($details:tt)*) => {{
        use $crate::events::{EVENT_NAMES, Event, record_event};
        record_event(EVENT_NAMES[Event::$event as usize], format_args!($($details)*))
    }};
}
pub(crate) use log_event;
