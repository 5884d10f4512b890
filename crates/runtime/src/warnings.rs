//! The current failures of a node's background work, for health checks, heartbeats and metrics.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prometheus::GaugeVec;

/// The job that has failed. Each has at most one warning for a stage, or for the node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WarningKind {
    /// Work of the broker's client, such as refreshing a token.
    Client,
    ControlTopic,
    Deletion,
    FaultIndex,
    /// Finding the topics that a stage's patterns match.
    Inputs,
    Lag,
    Listener,
    Offsets,
    Relocation,
    Replays,
    Seek,
    Stop,
    Topics,
}

impl WarningKind {
    fn as_label(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::ControlTopic => "control_topic",
            Self::Deletion => "deletion",
            Self::FaultIndex => "fault_index",
            Self::Inputs => "inputs",
            Self::Lag => "lag",
            Self::Listener => "listener",
            Self::Offsets => "offsets",
            Self::Relocation => "relocation",
            Self::Replays => "replays",
            Self::Seek => "seek",
            Self::Stop => "stop",
            Self::Topics => "topics",
        }
    }
}

/// By stage name, which is empty for the node itself, and by kind.
type Messages = BTreeMap<(String, WarningKind), String>;

pub struct Warnings {
    messages: Mutex<Messages>,
    gauge: GaugeVec,
}

impl Warnings {
    pub(crate) fn new(gauge: GaugeVec) -> Self {
        Self { messages: Mutex::default(), gauge }
    }

    fn lock_messages(&self) -> MutexGuard<'_, Messages> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records a job's last result: `None` if it succeeded. A message is logged when it changes.
    pub(crate) fn set_for_stage(&self, stage: &str, kind: WarningKind, message: Option<String>) {
        let (mut messages, key, labels) = (self.lock_messages(), (stage.to_owned(), kind), [stage, kind.as_label()]);
        match message {
            Some(message) if messages.get(&key) != Some(&message) => {
                tracing::warn!(stage = Some(stage).filter(|name| !name.is_empty()), "{message}");
                self.gauge.with_label_values(&labels).set(1.0);
                messages.insert(key, message);
            }
            None if messages.remove(&key).is_some() => self.gauge.with_label_values(&labels).set(0.0),
            _ => {}
        }
    }

    pub fn set_for_node(&self, kind: WarningKind, message: Option<String>) {
        self.set_for_stage("", kind, message);
    }

    /// The first `max_count` messages. The node's own come first, and the others name their stage.
    pub(crate) fn list_messages(&self, max_count: usize) -> Vec<String> {
        let format_message = |((stage, _), message): (&(String, _), &String)| match stage.as_str() {
            "" => message.clone(),
            stage => format!("{stage}: {message}"),
        };
        self.lock_messages().iter().take(max_count).map(format_message).collect()
    }
}
