//! Identifiers, random numbers and counters.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use uuid::{Builder, Uuid};

use super::time::{now, to_time};
use super::{Args, Call, Library, Outcome, Param};
use crate::limits::MAX_COUNTER_NAME_BYTES;
use crate::{Arena, ErrorKind, RuntimeError, Value};
use catchment_value::Fallible;

/// The digits of base 62, and then the two more that a Nano ID uses.
const ALPHABET: &[u8; 64] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-";
const KSUID_EPOCH: i64 = 1_400_000_000;

pub(super) fn declare(library: &mut Library) {
    library.section("Generators");
    library
        .function("uuid_v4", "A random UUID.")
        .example("root = uuid_v4().slice(14, 15)", "{}", "4")
        .run(|call| Ok(generate_uuid_v4(call.arena)));
    library
        .function("uuid_v7", "A UUID that starts with the time in milliseconds, and so sorts by it.")
        .param(Param::any("time", "A timestamp to use in place of the present.").optional())
        .example("root = uuid_v7(this.at).slice(0, 15)", r#"{"at":"2022-02-22T19:22:22Z"}"#, "017f22e2-79b0-7")
        .run_prepared(
            |args| args.has(0).then(|| to_time(args, args.value(0)).map(|time| (time.seconds, time.nanos))).transpose(),
            |call, given| {
                let (seconds, nanos) = given.unwrap_or_else(|| {
                    let now = now();
                    (now.seconds, now.nanos)
                });
                let millis = (seconds as u64).wrapping_mul(1000).wrapping_add((nanos / 1_000_000).into());
                let mut rest: [u8; 10] = rand::random();
                if given.is_none() {
                    // The 12 bits after the version hold the fraction of the millisecond, which keeps the order.
                    rest[..2].copy_from_slice(&((nanos % 1_000_000 / 245) as u16).to_be_bytes());
                }
                Ok(uuid_text(call.arena, Builder::from_unix_timestamp_millis(millis, &rest).into_uuid()))
            },
        );
    library
        .function("ksuid", "A KSUID: 27 characters that sort by the second in which they were made.")
        .example("root = ksuid().length()", "{}", "27")
        .run(|call| Ok(Value::String(call.arena.bump().alloc(ksuid()))));
    library
        .function("nanoid", "A random string that is safe in a URL.")
        .param(Param::int("length", "How many characters, in place of 21.").optional())
        .param(Param::string("alphabet", "The characters to choose from. It needs `length`.").optional())
        .example(r#"root = nanoid(6, "0123456789").re_match("^[0-9]{6}$")"#, "{}", "true")
        .run_prepared(
            |args| match args.has(1) {
                true if !args.has(0) => Err(args.fail("`alphabet` needs `length`")),
                true => Ok(Some(args.str(1)?.chars().take(256).collect::<Vec<_>>())),
                false => Ok(None),
            },
            |call, alphabet| nanoid(call, alphabet.as_deref()),
        );
    declare_sequences(library);
}

fn declare_sequences(library: &mut Library) {
    library
        .function("random_int", "The next of a sequence of pseudo-random integers. One seed always gives one sequence.")
        .param(
            Param::query("seed", "Evaluated once, and 0 if left out. `timestamp_unix_nano()` differs at each start.")
                .optional(),
        )
        .param(Param::int("min", "The least.").default(0_i64).constant())
        .param(Param::int("max", "The greatest.").default(i64::MAX - 1).constant())
        .example("root = [1, 2, 3].contains(random_int(min: 1, max: 3))", "{}", "true")
        .run_with_state(
            |_, args| match args {
                Some(args) if !(0..=args.int(2)).contains(&args.int(1)) || args.int(2) == i64::MAX => {
                    Err(args.fail("`min` must be from 0 to `max`, and `max` below 9223372036854775807"))
                }
                _ => Ok(Mutex::new(None)),
            },
            |call, generator| {
                // A query may come back to this call through a map, so none is evaluated under the lock.
                if lock(generator).is_none() {
                    let seed = integer_query(call, 0, 0)?;
                    lock(generator).get_or_insert(SmallRng::seed_from_u64(seed as u64));
                }
                Ok(lock(generator).as_mut().map_or(0, |random| random.random_range(call.int(1)..=call.int(2))).into())
            },
        );
    library
        .function("counter", "One more at each call. It lives in memory, so it starts again when the process does.")
        .param(Param::query("min", "The first number, or 1. Evaluated once.").optional())
        .param(Param::query("max", "The number after which it goes back to `min`. Evaluated once.").optional())
        .param(
            Param::query("set", "A number sets it, null only reads it, `deleted()` resets it, and nothing counts on.")
                .optional(),
        )
        .example("root = this.map_each(_ -> counter(min: 1, max: 2))", "[0,0,0]", "[1,2,1]")
        .run_with_state(|_, _| Ok(Mutex::new(None)), counter);
    library
        .function("count", "One more at each call with this name, anywhere in the process.")
        .param(Param::string("name", "Which counter."))
        .example(r#"root = count("rows") < count("rows")"#, "{}", "true")
        .deprecated_for("counter")
        // Its counters belong to the process, so a trial must not move them.
        .needs_env_or_files()
        .run(count);
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A random UUID, as a string.
pub fn generate_uuid_v4(arena: &Arena) -> Value<'_> {
    uuid_text(arena, Builder::from_random_bytes(rand::random()).into_uuid())
}

pub(super) fn uuid_text(arena: &Arena, uuid: Uuid) -> Value<'_> {
    Value::string(uuid.hyphenated().encode_lower(arena.bump().alloc([0; 36])))
}

fn ksuid() -> [u8; 27] {
    let mut words: [u32; 5] = rand::random();
    words[0] = (now().seconds - KSUID_EPOCH) as u32;
    let mut text = [0; 27];
    for digit in text.iter_mut().rev() {
        let remainder = words.iter_mut().fold(0, |carried, word| {
            let dividend = carried << 32 | u64::from(*word);
            *word = (dividend / 62) as u32;
            dividend % 62
        });
        *digit = ALPHABET[remainder as usize];
    }
    text
}

fn nanoid<'a>(call: &Call<'_, 'a>, alphabet: Option<&[char]>) -> Outcome<'a> {
    let length = if call.has(0) { usize::try_from(call.int(0)).ok() } else { Some(21) };
    let length =
        length.filter(|length| *length > 0 || alphabet.is_none()).ok_or_else(|| call.fail("`length` is too small"))?;
    if alphabet.is_some_and(|alphabet| !(1..=255).contains(&alphabet.len())) {
        return Err(call.fail("`alphabet` must have from 1 to 255 characters"));
    }
    call.arena.check_byte_length(length)?;
    let mut random = rand::rng();
    let text = call.arena.write_bytes(|out| match alphabet {
        Some(alphabet) => (0..length).for_each(|_| {
            out.extend(alphabet[random.random_range(..alphabet.len())].encode_utf8(&mut [0; 4]).as_bytes());
        }),
        None => {
            out.resize(length, 0);
            random.fill(out.as_mut_slice());
            out.iter_mut().for_each(|byte| *byte = ALPHABET[usize::from(*byte % 64)]);
        }
    });
    text.map(Value::String)
}

fn integer<'a>(args: &Args<'a>, value: Value<'a>) -> Fallible<'a, i64> {
    let integer = value.as_truncated().and_then(|integer| integer.try_into().ok());
    integer.ok_or_else(|| args.wrong_type("a 64-bit integer", value))
}

fn integer_query<'a>(call: &mut Call<'_, 'a>, index: usize, default: i64) -> Fallible<'a, i64> {
    let value = if call.has_query(index) { call.query_here(index)? } else { default.into() };
    let whole = value.as_str().and_then(|text| text.parse().ok()).or(value.as_i64());
    whole.ok_or_else(|| call.wrong_type("a 64-bit integer with no fraction", value))
}

struct Counter {
    min: i64,
    max: i64,
    last: i64,
}

fn counter<'a>(call: &mut Call<'_, 'a>, state: &'a Mutex<Option<Counter>>) -> Outcome<'a> {
    if lock(state).is_none() {
        let (min, max) = (integer_query(call, 0, 1)?, integer_query(call, 1, i64::MAX)?);
        if !(0..max).contains(&min) {
            return Err(call.fail("`min` must be at least 0, and below `max`"));
        }
        lock(state).get_or_insert(Counter { min, max, last: min - 1 });
    }
    let set = if call.has_query(2) { call.query_here(2)? } else { Value::Nothing };
    let mut state = lock(state);
    let counter = state.as_mut().expect("it was set above");
    match set {
        Value::Null => {}
        Value::Delete | Value::Nothing => {
            let last = if let Value::Delete = set { counter.min - 1 } else { counter.last };
            let next = last.checked_add(1).ok_or_else(|| call.fail("the count does not fit a 64-bit integer"))?;
            counter.last = if next >= counter.max { counter.min - 1 } else { next };
            return Ok(next.into());
        }
        _ => counter.last = integer(call, set)?,
    }
    Ok(counter.last.into())
}

fn count<'a>(call: &mut Call<'_, 'a>) -> Outcome<'a> {
    /// The counts by name, and the memory that they take.
    static COUNTS: Mutex<(BTreeMap<Vec<u8>, i64>, usize)> = Mutex::new((BTreeMap::new(), 0));
    let (name, (counts, size)) = (call.bytes(0), &mut *lock(&COUNTS));
    if let Some(count) = counts.get_mut(name) {
        *count += 1;
        return Ok((*count).into());
    }
    if *size + name.len() > MAX_COUNTER_NAME_BYTES {
        return Err(RuntimeError::new(call.arena, ErrorKind::TooLarge, &["count() has been given too many names"]));
    }
    *size += name.len() + 64;
    counts.insert(name.to_vec(), 1);
    Ok(1_i64.into())
}
