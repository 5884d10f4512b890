//! Assigns the numbers of Protobuf fields and enum symbols. The wire format has numbers and no names, so a number
//! that changed its meaning between versions would make readers misread records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::model::{DataType, Definition, Field, TypeTree};

const MAX_FIELD_NUMBER: i32 = (1 << 29) - 1;
/// Protobuf reserves these field numbers for its own implementation.
const IMPLEMENTATION_NUMBERS: RangeInclusive<i32> = 19_000..=19_999;

/// The name of a field or symbol, and its number if it has one.
pub(super) type Member<'m> = (&'m str, Option<i32>);

/// The members and reserved numbers of one message or enum.
#[derive(Default)]
pub(super) struct Declaration<'d> {
    pub members: Vec<Member<'d>>,
    pub reserved: &'d [RangeInclusive<i32>],
}

pub(super) struct Numbering {
    /// One for each member.
    pub numbers: Vec<i32>,
    /// The numbers of earlier versions that no member has, in ascending order.
    pub reserved: Vec<RangeInclusive<i32>>,
}

impl TypeTree {
    pub(super) fn get_reserved_numbers(&self, data_type: &DataType) -> &[RangeInclusive<i32>] {
        match data_type {
            DataType::Named(name) if let Some(ranges) = self.reserved_numbers.get(name) => ranges,
            _ => &[],
        }
    }

    pub(super) fn get_declaration(&self, full_name: &str) -> Declaration<'_> {
        let members = match &self.definitions[full_name] {
            Definition::Record(fields) => fields.iter().map(|it| (&*it.name, it.protobuf_number)).collect(),
            Definition::Enum(symbols) => symbols.iter().map(|it| (&*it.name, it.protobuf_number)).collect(),
            Definition::Fixed { .. } => Vec::new(),
        };
        Declaration { members, reserved: self.reserved_numbers.get(full_name).map_or(&[], Vec::as_slice) }
    }

    /// Adds a record whose `fields` are computed from the records `inputs`, which must be defined in this tree.
    ///
    /// A field takes the Protobuf number of the input field with its name. Any other keeps its `protobuf_number` unless
    /// that is taken, and a field with none is numbered above all those of `inputs`.
    pub fn add_output_record(&mut self, name: &str, mut fields: Vec<Field>, inputs: &[DataType]) -> DataType {
        let input_fields = || inputs.iter().filter_map(|input| self.get_fields(input)).flatten();
        let input_numbers: BTreeMap<_, _> =
            input_fields().rev().filter_map(|field| Some((&*field.name, field.protobuf_number?))).collect();
        let taken_numbers: BTreeSet<_> = fields.iter().filter_map(|field| input_numbers.get(&*field.name)).collect();
        for field in &mut fields {
            let own_number = field.protobuf_number.filter(|number| !taken_numbers.contains(number));
            field.protobuf_number = input_numbers.get(&*field.name).copied().or(own_number);
        }
        let used = input_fields().filter_map(|field| field.protobuf_number).map(|number| number..=number);
        let reserved = inputs.iter().flat_map(|input| self.get_reserved_numbers(input)).cloned().chain(used).collect();
        let record = self.add_definition(name, Definition::Record(fields));
        if let DataType::Named(name) = &record {
            self.reserved_numbers.insert(name.clone(), reserved);
        }
        record
    }
}

/// With a `previous` version, the input's numbers are ignored, so that a new field is above every earlier one.
pub(super) fn number_fields(mut current: Declaration<'_>, previous: Option<Declaration<'_>>) -> Numbering {
    if previous.is_some() {
        current.members.iter_mut().for_each(|(_, number)| *number = None);
        current.reserved = &[];
    }
    assign_numbers(&current, &previous.unwrap_or_default(), 1..=MAX_FIELD_NUMBER, Some(IMPLEMENTATION_NUMBERS))
}

/// A new symbol keeps the input's number if that is free, because a value with no symbol is copied as its number.
pub(super) fn number_symbols(current: &Declaration<'_>, previous: &Declaration<'_>) -> Numbering {
    assign_numbers(current, previous, 0..=i32::MAX, None)
}

/// A member has its number in `previous`, or else its own if that is free, or else the greatest so far plus 1.
/// Such a new number is within `bounds`, and not in `excluded`.
fn assign_numbers(
    current: &Declaration<'_>,
    previous: &Declaration<'_>,
    bounds: RangeInclusive<i32>,
    excluded: Option<RangeInclusive<i32>>,
) -> Numbering {
    let previous_numbers: BTreeMap<_, _> =
        previous.members.iter().filter_map(|(name, number)| Some((*name, (*number)?))).collect();
    let mut used_numbers: BTreeSet<i32> = previous_numbers.values().copied().collect();
    let blocked_ranges: Vec<_> = previous.reserved.iter().cloned().chain(excluded).collect();
    let is_blocked = |number: &i32| blocked_ranges.iter().any(|range| range.contains(number));
    let keep_number = |(name, number): &Member<'_>| {
        let claim_own = || number.filter(|number| !is_blocked(number) && used_numbers.insert(*number));
        previous_numbers.get(name).copied().or_else(claim_own)
    };
    let kept_numbers: Vec<_> = current.members.iter().map(keep_number).collect();

    let max_reserved = previous.reserved.iter().chain(current.reserved).map(|range| *range.end()).max();
    let allocate_number = |used_numbers: &BTreeSet<i32>| {
        let is_free = |number: &i32| bounds.contains(number) && !is_blocked(number) && !used_numbers.contains(number);
        let above_all =
            used_numbers.last().copied().max(max_reserved).map_or(*bounds.start(), |max| max.saturating_add(1));
        let above_all = blocked_ranges
            .iter()
            .find(|range| range.contains(&above_all))
            .map_or(above_all, |range| range.end().saturating_add(1));
        // A range such as `reserved 100 to max` leaves only the gaps below it.
        let ends = used_numbers.iter().chain(blocked_ranges.iter().map(RangeInclusive::end));
        let gaps = ends.map(|end| end.saturating_add(1)).chain([*bounds.start()]);
        Some(above_all).filter(is_free).or_else(|| gaps.filter(is_free).min()).unwrap_or(above_all)
    };
    let mut numbers = Vec::new();
    for kept_number in kept_numbers {
        let number = kept_number.unwrap_or_else(|| allocate_number(&used_numbers));
        used_numbers.insert(number);
        numbers.push(number);
    }

    let removed = previous_numbers.values().filter(|number| !numbers.contains(number)).map(|number| *number..=*number);
    let mut reserved: Vec<_> = previous.reserved.iter().cloned().chain(removed).collect();
    reserved.sort_by_key(|range| *range.start());
    Numbering { numbers, reserved }
}
