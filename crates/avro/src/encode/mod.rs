//! The encoder of one schema.

mod plan;
mod record;
mod union;
mod untouched;
mod writer;

use std::sync::Arc;

use catchment_schema::{EncodeError, UnknownFields};
use catchment_value::{Arena, Value};

use crate::schema::Schema;
use plan::PlanCache;
use writer::{Leniency, Writer};

/// Encodes values in one schema.
#[derive(Debug)]
pub struct Encoder {
    schema: Arc<Schema>,
    leniency: Leniency,
    plans: PlanCache,
}

impl Clone for Encoder {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), plans: PlanCache::default(), ..*self }
    }
}

impl Encoder {
    pub fn new(schema: &Arc<Schema>, unknown_fields: UnknownFields) -> Self {
        let leniency = match unknown_fields {
            UnknownFields::Fault => Leniency::FillDefaults,
            UnknownFields::Drop => Leniency::DropUnknownFields,
        };
        Self { schema: schema.clone(), leniency, plans: PlanCache::default() }
    }

    /// Appends `value` to `out`, which an error leaves unchanged.
    ///
    /// A string for `bytes` or `fixed` is base64.
    pub fn encode<'a>(&self, value: Value<'a>, arena: &'a Arena, out: &mut Vec<u8>) -> Result<(), Box<EncodeError>> {
        let start = out.len();
        let result = Writer::new(self, arena, out).write_value(value, self.schema.root);
        result.inspect_err(|_| out.truncate(start))
    }
}
