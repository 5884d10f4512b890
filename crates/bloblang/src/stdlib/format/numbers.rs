//! The verbs for integers, floats and decimals.

use super::Directive;
use super::values::Printer;
use crate::stdlib::escaping::{is_printable, quote};
use crate::{Narrow, Number, Value};
use catchment_value::float_text::{insert_decimal_point, shortest_digits};
use catchment_value::{Decimal, Rounding};

/// Every digit of a float past this many is zero.
const MOST_DIGITS: usize = 1100;

impl Printer<'_, '_> {
    /// Gives `None` if the verb does not suit the value.
    pub(super) fn number(&mut self, value: Value<'_>) -> Option<()> {
        let number = value.as_number()?;
        let is_narrow = matches!(value, Value::Narrow(Narrow::Float(_)));
        match (self.directive.verb, number) {
            ('e' | 'E' | 'f' | 'F' | 'g' | 'G', _) | ('v', Number::Float(_)) => self.float(number, is_narrow),
            ('b' | 'x' | 'X', Number::Float(_)) if number.whole().is_none() => self.float(number, is_narrow),
            ('v', Number::Uint(integer)) if self.directive.sharp => {
                self.signed(false, "0x", &format!("{integer:x}"), true)
            }
            ('v' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X', _) => self.integer(number.whole()?),
            ('c' | 'q' | 'U', _) => self.character(number.whole()? as u64),
            _ => return None,
        }
        Some(())
    }

    /// Gives `None` if the verb does not suit the value, which is never converted to a float.
    pub(super) fn write_decimal(&mut self, decimal: Decimal<'_>) -> Option<()> {
        let Directive { verb, precision, .. } = self.directive;
        let scale = match verb {
            'f' | 'F' => precision.unwrap_or(6),
            'd' if precision.is_none() && decimal.normalize().scale() == 0 => 0,
            'd' | 'b' | 'o' | 'O' | 'x' | 'X' => return self.number(Number::from_i128(decimal.to_i128()?)?.into()),
            _ => return None,
        };
        let rounded = decimal.round(scale.try_into().ok()?, Rounding::HalfUp, self.args.arena).ok()?;
        self.signed(rounded.as_str().starts_with('-'), "", rounded.abs().as_str(), true);
        Some(())
    }

    fn integer(&mut self, integer: i128) {
        let Directive { verb, sharp, precision, zero, width, plus, space, .. } = self.directive;
        let size = integer.unsigned_abs() as u64;
        if matches!(verb, 'd' | 'v') && precision.is_none() {
            return self.signed(integer < 0, "", itoa::Buffer::new().format(size), true);
        }
        let (prefix, digits) = match verb {
            'b' => ("0b", format!("{size:b}")),
            'o' | 'O' => ("0", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            _ => ("", size.to_string()),
        };
        let least = match precision {
            Some(0) if size == 0 => return self.pad_from(self.out.len(), false),
            Some(least) => least,
            None if zero => width.saturating_sub(usize::from(integer < 0 || plus || space)),
            None => 0,
        };
        let digits = "0".repeat(least.saturating_sub(digits.len())) + &digits;
        let prefix = if sharp && !(prefix == "0" && digits.starts_with('0')) { prefix } else { "" };
        self.signed(integer < 0, &[if verb == 'O' { "0o" } else { "" }, prefix].concat(), &digits, false);
    }

    fn character(&mut self, code: u64) {
        let Directive { verb, sharp, plus, precision, zero, .. } = self.directive;
        let (start, valid) = (self.out.len(), u32::try_from(code).ok().and_then(char::from_u32));
        let text = valid.unwrap_or(char::REPLACEMENT_CHARACTER).to_string();
        match verb {
            'c' => self.out.extend(text.as_bytes()),
            'q' => quote(text.as_bytes(), '\'', plus, self.out),
            _ => {
                let shown = if sharp && valid.is_some_and(is_printable) { format!(" '{text}'") } else { String::new() };
                let digits = format!("{code:04X}");
                let zeros = "0".repeat(precision.unwrap_or(0).saturating_sub(digits.len()));
                self.out.extend(format!("U+{zeros}{digits}{shown}").as_bytes());
            }
        }
        self.pad_from(start, zero && verb != 'U');
    }

    /// Writes the sign, the prefix and the digits, with zeros before the digits if they may pad the field.
    fn signed(&mut self, is_negative: bool, prefix: &str, digits: &str, may_pad_with_zeros: bool) {
        let Directive { verb, plus, space, zero, width, .. } = self.directive;
        let start = self.out.len();
        let signs = [(is_negative, b'-'), (plus && verb != 'v', b'+'), (space, b' ')];
        self.out.extend(signs.into_iter().find_map(|(applies, sign)| applies.then_some(sign)));
        let zeros =
            if zero && may_pad_with_zeros { width.saturating_sub(self.out.len() - start + digits.len()) } else { 0 };
        self.out.extend(prefix.bytes().chain(std::iter::repeat_n(b'0', zeros)));
        self.out.extend(digits.as_bytes());
        self.pad_from(start, false);
    }

    fn float(&mut self, number: Number, is_narrow: bool) {
        let Directive { verb, sharp, space, plus, precision, .. } = self.directive;
        let (float, size) = (number.to_f64(), number.to_f64().abs());
        if float.is_nan() {
            return self.signed(false, "", "NaN", false);
        } else if float.is_infinite() {
            let sign_is_written = float < 0.0 || space || plus && verb != 'v';
            return self.signed(float < 0.0, if sign_is_written { "" } else { "+" }, "Inf", false);
        }
        match verb {
            'b' => return self.signed(float < 0.0, "", &binary(size), true),
            'x' => return self.signed(float < 0.0, "", &hexadecimal(size, precision), true),
            'X' => return self.signed(float < 0.0, "", &hexadecimal(size, precision).to_uppercase(), true),
            _ => {}
        }
        let sharp = sharp && verb != 'v';
        let (mut digits, exponent) = match verb {
            'f' | 'F' => (fixed(size, precision.unwrap_or(6)), None),
            'e' | 'E' => {
                let (digits, exponent) = rounded_digits(size, precision.unwrap_or(6));
                (insert_decimal_point(digits, 1), Some(exponent))
            }
            _ => general(size, precision, is_narrow, sharp),
        };
        if sharp && !digits.contains('.') {
            digits.push('.');
        }
        if let Some(exponent) = exponent {
            digits += &format!("{}{exponent:+03}", if verb.is_uppercase() { 'E' } else { 'e' });
        }
        self.signed(float.is_sign_negative(), "", &digits, true);
    }
}

/// The whole number and the power of two whose product is `size`.
fn mantissa_and_exponent(size: f64) -> (u64, i32) {
    let (fraction, exponent) = (size.to_bits() & ((1 << 52) - 1), (size.to_bits() >> 52) as i32);
    (fraction | u64::from(exponent > 0) << 52, exponent.max(1) - 1075)
}

fn binary(size: f64) -> String {
    let (mantissa, exponent) = mantissa_and_exponent(size);
    format!("{mantissa}p{exponent:+}")
}

/// Such as `0x1.8p+00`, for a `size` above zero.
fn hexadecimal(size: f64, decimals: Option<usize>) -> String {
    let (mantissa, exponent) = mantissa_and_exponent(size);
    let (kept, top) = (decimals.unwrap_or(13).min(13), mantissa.ilog2() as i32);
    let rounded = (mantissa as f64 * f64::from(4 * kept as i32 - top).exp2()).round_ties_even() as u64;
    let carry = (rounded.ilog2() as usize - 4 * kept) as i32;
    let digits = format!("{:x}", rounded >> carry);
    let fraction = match decimals {
        Some(decimals) => digits[1..].to_owned() + &"0".repeat(decimals - kept),
        None => digits[1..].trim_end_matches('0').to_owned(),
    };
    format!("0x1{}{fraction}p{:+03}", if fraction.is_empty() { "" } else { "." }, exponent + top + carry)
}

fn fixed(size: f64, decimals: usize) -> String {
    format!("{size:.0$}", decimals.min(MOST_DIGITS)) + &"0".repeat(decimals.saturating_sub(MOST_DIGITS))
}

/// The digits up to `decimals` after the first, and the power of ten of the first.
fn rounded_digits(size: f64, decimals: usize) -> (String, i32) {
    let text = format!("{size:.0$e}", decimals.min(MOST_DIGITS));
    let (digits, exponent) = text.split_once('e').expect("the exponent form has an `e`");
    (digits.replace('.', "") + &"0".repeat(decimals.saturating_sub(MOST_DIGITS)), exponent.parse().unwrap_or(0))
}

/// `%g`: an exponent only for very large and small numbers, and no zeros at the end unless they are to be kept.
fn general(size: f64, precision: Option<usize>, is_narrow: bool, keeps_zeros: bool) -> (String, Option<i32>) {
    let (digits, exponent) = match precision {
        Some(digits) => rounded_digits(size, digits.max(1) - 1),
        None if is_narrow => shortest_digits(size as f32),
        None => shortest_digits(size),
    };
    let precision = precision.unwrap_or(6).max(1);
    let mut digits = digits.trim_end_matches('0').to_owned();
    let has_exponent = exponent < -4 || exponent >= precision as i32;
    if keeps_zeros {
        digits += &"0".repeat(precision.saturating_sub(digits.len()));
    }
    (insert_decimal_point(digits, if has_exponent { 1 } else { exponent + 1 }), has_exponent.then_some(exponent))
}
