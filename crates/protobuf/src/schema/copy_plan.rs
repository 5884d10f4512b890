//! Which fields of one message type can be copied as bytes into another.

use catchment_schema::{AppendOnlyList, UnknownFields};

/// How the encoder treats a field of the source message that no step has assigned.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    /// The target's field at this index has the same name, number and type.
    Copy(u32),
    /// The target's field at this index has the same name, so the value is decoded and encoded.
    Convert(u32),
    /// The target has no field of that name.
    Missing,
}

pub(crate) struct CopyPlan {
    /// By the source's field index.
    pub transfers: Box<[Transfer]>,
    /// The source's and the target's index of each [`Transfer::Convert`].
    pub converted_fields: Box<[(u32, u32)]>,
    /// The source's index of each [`Transfer::Missing`].
    pub missing_fields: Box<[u32]>,
    /// By the target's field index: the source's field that is copied to it.
    pub copy_sources: Box<[Option<u32>]>,
    /// The first field of the target that the source lacks, which a mapping is likely to assign first.
    pub first_added_field: usize,
    /// Whether the two have one full name, so that field numbers which the source lacks have one meaning in both,
    /// and the encoder does not drop unknown fields.
    pub keeps_unknown_fields: bool,
}

/// The `unique_id` of the target message, and the encoder's setting.
type PlanKey = (u64, UnknownFields);

/// The plans of one source message, by target.
pub(crate) type CopyPlanCache = AppendOnlyList<PlanKey, CopyPlan>;
