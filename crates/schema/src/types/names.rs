//! Identifiers, as both Avro and Protobuf require them.

pub(super) fn is_identifier(name: &str) -> bool {
    to_identifier(name) == name
}

/// `name` with `_` for each character that an identifier cannot have, and before a leading digit.
pub(super) fn to_identifier(name: &str) -> String {
    let prefix = if name.starts_with(|first: char| !first.is_ascii_digit()) { "" } else { "_" };
    prefix.to_owned() + &name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// The name of a type for the stream or field `name`: `PricedOrders` for `priced-orders`.
pub fn to_type_name(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined: String = words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect();
    if joined.starts_with(|first: char| first.is_ascii_alphabetic()) { joined } else { format!("Type{joined}") }
}

/// `name`, or else `name` with the least number from 2 that gives one which is not taken.
pub(super) fn make_unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut unique = name.to_owned();
    for number in 2.. {
        if !is_taken(&unique) {
            break;
        }
        unique = format!("{name}{number}");
    }
    unique
}

/// The namespace, which may be empty, and the simple name.
pub(super) fn split_name(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}
