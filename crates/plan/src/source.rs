//! Sources that are not topics: an HTTP listener and a record generator.

use std::sync::Arc;
use std::time::Duration;

use catchment_processors::Pipeline;

use crate::settings::OnError;

/// What a stage reads instead of topics.
#[derive(Clone, Debug)]
pub struct Source {
    /// The topic name of its records, in metadata and in faults. No topic has this name.
    pub name: String,
    pub on_error: OnError,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Http(Listener),
    Generate(Generator),
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub listen: String,
    pub path: String,
    /// In upper case.
    pub verbs: Vec<String>,
    /// The allow list, in lower case.
    pub headers: Vec<String>,
    pub content_type: String,
    pub max_body_bytes: usize,
    pub max_in_flight: usize,
    pub max_connections: usize,
    pub timeout: Duration,
}

impl Listener {
    /// The maximum size of a request line with its headers.
    pub const MAX_HEAD_BYTES: usize = 16 << 10;
}

#[derive(Clone, Debug)]
pub struct Generator {
    /// Turns an empty record, whose offset is its number, into the one that the stage reads.
    pub mapping: Arc<Pipeline>,
    /// `None` is unbounded.
    pub count: Option<u64>,
    pub interval: Duration,
    /// Stores the number of records generated so far.
    pub progress_topic: String,
}

impl Source {
    /// The maximum size of one of its records.
    pub fn max_record_bytes(&self) -> usize {
        match &self.origin {
            Origin::Http(listener) => listener.max_body_bytes + 2 * Listener::MAX_HEAD_BYTES,
            Origin::Generate(_) => 1 << 20,
        }
    }

    pub fn generator(&self) -> Option<&Generator> {
        if let Origin::Generate(generator) = &self.origin { Some(generator) } else { None }
    }

    /// Whether it is unbounded.
    pub fn is_endless(&self) -> bool {
        self.generator().is_none_or(|generator| generator.count.is_none())
    }

    /// Its label in a graph.
    pub(crate) fn format_label(&self) -> String {
        match &self.origin {
            Origin::Http(listener) => format!("http {}", listener.path),
            Origin::Generate(_) => "generate".to_owned(),
        }
    }
}
