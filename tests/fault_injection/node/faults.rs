use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

static ENABLED: LazyLock<String> = LazyLock::new(|| std::env::var("INJECTED_FAULTS").unwrap_or_default());
static TRIGGERED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

pub fn is_enabled(fault: &str) -> bool {
    ENABLED.split(',').any(|enabled| enabled == fault)
}

/// Returns `true` the first time that it is called for an enabled fault.
pub fn trigger_once(fault: &'static str) -> bool {
    is_enabled(fault) && TRIGGERED.lock().unwrap().insert(fault)
}

pub fn has_triggered(fault: &str) -> bool {
    TRIGGERED.lock().unwrap().contains(fault)
}

/// Delegates each of these methods to `self.inner`.
macro_rules! delegate {
    (&self: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $result { self.inner.$name($($argument),*) })*
    };
    (&mut self: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> $result { self.inner.$name($($argument),*) })*
    };
}
pub(crate) use delegate;
