//! Opens the session through which a record's steps reach their task's state.

use std::cell::RefCell;
use std::rc::Rc;

use catchment_envelope::Kind;
use catchment_processors::stateful::{Dataflow, Effects, ForwardedRecord, StateSession};
use catchment_processors::{Arena, Failure};

use super::entries::SharedStores;
use crate::binding::Binding;
use crate::sink::TaskRecord;

#[derive(Clone)]
pub struct SessionFactory {
    pub binding: Binding,
    pub stores: Rc<SharedStores>,
    pub watermark_ms: i64,
    pub expired_through_ms: i64,
    pub now_ms: i64,
}

/// The record of a repartition topic as its steps left it.
pub fn parse_forwarded<'a>(
    dataflow: &'a Dataflow,
    step_index: usize,
    record: &TaskRecord<'a>,
    arena: &'a Arena,
) -> Result<&'a ForwardedRecord<'a>, Failure<'a>> {
    let what = "the record has no `catchment-repartition` header that this version reads, so it cannot resume here";
    let forwarded = ForwardedRecord::from_record(&record.input.record, arena.bump());
    Ok(arena.bump().alloc(forwarded.ok_or_else(|| dataflow.steps[step_index].make_failure(Kind::Decode, what))?))
}

impl SessionFactory {
    #[inline]
    pub fn open_session<'a>(
        &'a self,
        dataflow: &'a Dataflow,
        record: &TaskRecord<'a>,
        effects: &'a RefCell<Effects>,
        arena: &'a Arena,
    ) -> Result<&'a StateSession<'a>, Failure<'a>> {
        let segment = self.binding.get_segment(dataflow);
        let session = arena.bump().alloc(StateSession::new(segment, &*self.stores, effects, self.now_ms));
        (session.watermark_ms, session.expired_through_ms) = (self.watermark_ms, self.expired_through_ms);
        session.is_redelivered = record.retry.is_some();
        match self.binding {
            Binding::Source(index) => session.time_policy = dataflow.sources[index].time_policy.as_ref(),
            Binding::Repartition(index) => session.resume(parse_forwarded(dataflow, index, record, arena)?),
        }
        Ok(session)
    }
}
