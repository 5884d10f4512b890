//! Sources that are not topics. Each acts as group member, fetcher and producer, so the worker's loop is the same.

mod body;
mod clients;
mod connections;
mod generate;
mod listener;
mod requests;

use catchment_broker::{MemberConfig, ProducerConfig, Result};
use catchment_plan::Source;

use crate::context::StageContext;
pub(crate) use clients::Clients;
pub(crate) use listener::BoundListener;

pub(crate) fn open_source(
    context: &StageContext,
    source: &Source,
    member: MemberConfig,
    producer: ProducerConfig,
) -> Result<Clients> {
    match &context.requests {
        Some(queue) => requests::open_requests(&*context.broker, queue, producer),
        None => generate::open_generator(context, source, member, producer),
    }
}
