//! Schema resolution: converts the bytes of a writer's schema to those of a reader's.
//!
//! Views and the encoder therefore deal with one schema only, and a resolved union has the reader's branch.

mod apply;
mod compile;

use std::ops::Range;

use crate::schema::{NodeId, RecordId};

/// The steps for one pair of schemas. The first is that of their top-level types.
#[derive(Debug)]
pub(crate) struct Resolution {
    steps: Vec<Step>,
}

/// Converts a value of the type `writer` to the type `reader`.
#[derive(Debug)]
struct Step {
    writer: NodeId,
    reader: NodeId,
    action: Action,
}

/// A `usize` is the index of another step, unless it is named.
#[derive(Debug)]
enum Action {
    Copy,
    /// Copies bytes that the reader's type restricts further, as a string does with bytes.
    CheckAndCopy,
    /// Converts between two logical types by value, so that another unit or scale keeps the meaning.
    ConvertLogical,
    PromoteToFloat,
    PromoteToDouble,
    /// The reader's symbol index, by the writer's.
    MapSymbol(Box<[Option<usize>]>),
    Items(usize),
    /// The step for each of the writer's branches.
    ReadBranch(Box<[usize]>),
    WriteBranch {
        branch_index: usize,
        step: usize,
    },
    Record {
        writer: RecordId,
        reader: RecordId,
        fields: Box<[FieldAction]>,
    },
    Mismatch,
}

/// Produces one or more consecutive fields of the reader's record.
#[derive(Debug)]
enum FieldAction {
    /// The writer's fields with these indices.
    Copy(Range<usize>),
    Convert {
        writer_index: usize,
        reader_index: usize,
        step: usize,
    },
    Default {
        reader_index: usize,
    },
}
