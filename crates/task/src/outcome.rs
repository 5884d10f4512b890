//! An outcome that outlives the arena in which it was computed.

use bumpalo::Bump;
use catchment_envelope::{FailedUndo, Kind};
use catchment_processors::{Failure, Outcome, Output, StepId};
use catchment_record::{FetchedRecord, Offset, RecordBatch, TopicPartition};

pub enum OwnedOutcome {
    Written(Vec<OwnedOutput>),
    Dropped,
    Faulted(Box<OwnedFailure>),
    Skipped,
}

pub struct OwnedOutput {
    route: usize,
    computed: Option<String>,
    http_status: Option<u16>,
    reply_body: Option<Box<[u8]>>,
    is_copy: bool,
    record: RecordBatch,
}

pub struct OwnedFailure {
    pub step: StepId,
    /// The failure's fields that borrow nothing.
    scalars: Failure<'static>,
    what: String,
    pub shape: String,
    pub name: String,
    label: String,
    pub path: String,
    failed_undos: Vec<(String, String)>,
}

impl OwnedOutcome {
    pub fn from_outcome(outcome: &Outcome<'_>) -> Self {
        let copy_output = |output: &Output<'_>| {
            let fetched = FetchedRecord { source: TopicPartition::default(), offset: Offset(0), record: output.record };
            let (route, computed, http_status) = (output.route, output.computed.map(str::to_owned), output.http_status);
            OwnedOutput {
                route,
                computed,
                http_status,
                reply_body: output.reply_body.map(Into::into),
                is_copy: output.is_copy,
                record: RecordBatch::from_record(&fetched),
            }
        };
        match outcome {
            Outcome::Written(outputs) => Self::Written(outputs.iter().map(copy_output).collect()),
            Outcome::Dropped => Self::Dropped,
            Outcome::Skipped => Self::Skipped,
            Outcome::Faulted(failure) => Self::Faulted(Box::new(OwnedFailure {
                step: failure.step_id(),
                scalars: Failure {
                    what: "",
                    shape: "",
                    name: "",
                    label: "",
                    path: "",
                    failed_undos: &[],
                    http_error: None,
                    ..*failure
                },
                what: failure.what.to_owned(),
                shape: failure.shape.to_owned(),
                name: failure.name.to_owned(),
                label: failure.label.to_owned(),
                path: failure.path.to_owned(),
                failed_undos: failure
                    .failed_undos
                    .iter()
                    .map(|it| (it.path.to_string(), it.what.to_string()))
                    .collect(),
            })),
        }
    }

    pub fn to_outcome<'a>(&'a self, arena: &'a Bump) -> Outcome<'a> {
        match self {
            Self::Written(outputs) => Outcome::Written(arena.alloc_slice_fill_iter(outputs.iter().map(|it| Output {
                route: it.route,
                computed: it.computed.as_deref(),
                record: it.record.get(0, arena).record,
                http_status: it.http_status,
                reply_body: it.reply_body.as_deref(),
                is_copy: it.is_copy,
            }))),
            Self::Dropped => Outcome::Dropped,
            Self::Skipped => Outcome::Skipped,
            Self::Faulted(failure) => {
                let OwnedFailure { scalars, what, shape, name, label, path, failed_undos, .. } = &**failure;
                let undos = failed_undos.iter().map(|(path, what)| FailedUndo { path: path.into(), what: what.into() });
                let failed_undos = arena.alloc_slice_fill_iter(undos);
                Outcome::Faulted(Failure { what, shape, name, label, path, failed_undos, ..*scalars })
            }
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        match self {
            Self::Written(outputs) => {
                let get_size =
                    |it: &OwnedOutput| it.record.size_bytes() + it.reply_body.as_deref().map_or(0, <[u8]>::len);
                outputs.iter().map(|it| size_of::<OwnedOutput>() + get_size(it)).sum()
            }
            Self::Faulted(failure) => size_of::<OwnedFailure>() + failure.what.len() + failure.shape.len(),
            Self::Dropped | Self::Skipped => 0,
        }
    }

    /// The failure, if it may be an outage.
    pub(crate) fn get_transient_failure(&self) -> Option<&OwnedFailure> {
        let Self::Faulted(failure) = self else { return None };
        is_held_by_breaker(&failure.scalars).then_some(failure)
    }

    /// Makes a transient failure final, so that it skips the retry topics.
    pub(crate) fn make_permanent(&mut self) {
        if let Self::Faulted(failure) = self {
            failure.scalars.transient = false;
        }
    }
}

impl OwnedFailure {
    pub fn kind(&self) -> Kind {
        self.scalars.kind
    }

    pub fn is_access_denied(&self) -> bool {
        self.scalars.is_access_denied
    }
}

#[inline]
pub fn is_retriable(failure: &Failure<'_>) -> bool {
    failure.transient && !failure.unrecoverable
}

/// A missing row may arrive later, but says nothing of an outside service, however many records lack theirs.
#[inline]
pub fn is_held_by_breaker(failure: &Failure<'_>) -> bool {
    is_retriable(failure) && failure.kind != Kind::Missing
}
