//! Reads a value as an event time.

use super::StoredValueError;
use crate::Value;

/// 0001-01-01T00:00:00Z.
const MIN_EPOCH_MILLIS: i128 = -62_135_596_800_000;
/// 9999-12-31T23:59:59.999Z.
const MAX_EPOCH_MILLIS: i128 = 253_402_300_799_999;

macro_rules! create_error {
    ($cause:literal) => {
        StoredValueError(concat!("expected a timestamp, RFC 3339 text or integer epoch milliseconds, but ", $cause))
    };
}

const WRONG_FORMAT: StoredValueError = create_error!("the text is not in the form YYYY-MM-DDThh:mm:ssZ");

/// The epoch milliseconds of a timestamp, a date, RFC 3339 text or an integer, rounded down, in the years 1 to 9999.
///
/// The text may have a space for the `T`, and may be in lower case. A leap second counts as the second before it.
#[inline]
pub fn to_epoch_millis(value: Value<'_>) -> Result<i64, StoredValueError> {
    let millis = match value {
        Value::Int(millis) => millis.into(),
        Value::String(text) | Value::Bytes(text) => parse_rfc3339(text)?.into(),
        _ => convert_other_value(value)?,
    };
    match millis {
        MIN_EPOCH_MILLIS..=MAX_EPOCH_MILLIS => Ok(millis as i64),
        _ => Err(create_error!("the time is outside the years 1 to 9999")),
    }
}

fn convert_other_value(value: Value<'_>) -> Result<i128, StoredValueError> {
    if let Some(time) = value.as_time() {
        return Ok(i128::from(time.seconds) * 1_000 + i128::from(time.nanos / 1_000_000));
    }
    value.as_whole().ok_or(match value {
        Value::Null | Value::Delete | Value::Nothing => create_error!("the value is null or absent"),
        Value::Bool(_) => create_error!("the value is a bool"),
        Value::Array(_) => create_error!("the value is an array"),
        Value::Object(_) => create_error!("the value is an object"),
        _ => create_error!("the number is not a 64-bit integer"),
    })
}

#[inline(always)]
fn parse_digits(digits: &[u8]) -> Result<i64, StoredValueError> {
    digits.iter().try_fold(0, |number, digit| match digit {
        b'0'..=b'9' => Ok(number * 10 + i64::from(digit - b'0')),
        _ => Err(WRONG_FORMAT),
    })
}

fn parse_rfc3339(text: &[u8]) -> Result<i64, StoredValueError> {
    let Some((fields, mut rest)) = text.split_first_chunk::<19>().filter(|(fields, _)| {
        matches!([4, 7, 10, 13, 16].map(|index| fields[index]), [b'-', b'-', b'T' | b't' | b' ', b':', b':'])
    }) else {
        return Err(match text {
            [_, ..] if text.iter().all(u8::is_ascii_digit) => create_error!("the text is a number; convert it first"),
            [_, _, _, _, b'-', _, _, b'-', _, _] => create_error!("the text has no time of day"),
            _ => WRONG_FORMAT,
        });
    };
    let parse_pair = |index: usize| parse_digits(&fields[index..index + 2]);
    let date = jiff::civil::Date::new(parse_digits(&fields[..4])? as i16, parse_pair(5)? as i8, parse_pair(8)? as i8);
    let (Ok(date), hour @ ..24, minute @ ..60, second @ ..=60) =
        (date, parse_pair(11)?, parse_pair(14)?, parse_pair(17)?)
    else {
        return Err(create_error!("the date or time of day in the text does not exist"));
    };
    let mut millis = 0;
    if let [b'.', fraction @ ..] = rest {
        let digit_count = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
        millis = match digit_count {
            0 => return Err(WRONG_FORMAT),
            1 => parse_digits(&fraction[..1])? * 100,
            2 => parse_digits(&fraction[..2])? * 10,
            _ => parse_digits(&fraction[..3])?,
        };
        rest = &fraction[digit_count..];
    }
    let minute = hour * 60 + minute - parse_offset_minutes(rest)?;
    let midnight_seconds = date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs();
    Ok((midnight_seconds + minute * 60 + second.min(59)) * 1_000 + millis)
}

#[inline(always)]
fn parse_offset_minutes(text: &[u8]) -> Result<i64, StoredValueError> {
    match text {
        [b'Z' | b'z'] => Ok(0),
        [] => Err(create_error!("the text has no offset, such as Z or +02:00")),
        [sign @ (b'+' | b'-'), _, _, b':', _, _]
            if let (Ok(hours @ ..24), Ok(minutes @ ..60)) = (parse_digits(&text[1..3]), parse_digits(&text[4..])) =>
        {
            Ok((hours * 60 + minutes) * if *sign == b'-' { -1 } else { 1 })
        }
        _ => Err(create_error!("the offset in the text is not Z, +hh:mm or -hh:mm")),
    }
}
