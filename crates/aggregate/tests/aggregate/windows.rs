//! Window boundaries, with and without a zone.

use std::collections::BTreeSet;

use catchment_aggregate::FixedWindows;
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

fn list_windows(windows: &FixedWindows, time_ms: i64) -> Vec<(i64, i64)> {
    let mut bounds = Vec::new();
    windows.visit_windows(time_ms, |start, end| bounds.push((start, end)));
    bounds
}

fn parse_millis(text: &str) -> i64 {
    text.parse::<Timestamp>().unwrap().as_millisecond()
}

#[test]
fn invalid_sizes_are_refused() {
    for (size_ms, every_ms, expected) in [
        (0, 0, "greater than zero"),
        (5, -1, "greater than zero"),
        (5, 6, "exceeds the size"),
        (20_001, 2, "10001 windows"),
        (i64::MAX, i64::MAX, "10,000 years"),
    ] {
        assert!(FixedWindows::new(size_ms, every_ms, None).unwrap_err().contains(expected), "{expected}");
    }
    assert_eq!(list_windows(&FixedWindows::new(20_000, 2, None).unwrap(), 0).len(), 10_000);
}

#[test]
fn windows_count_from_1970() {
    for (size_ms, every_ms) in (1..9).flat_map(|size_ms| (1..=size_ms).map(move |every_ms| (size_ms, every_ms))) {
        let all_windows = (-40..40).map(|index| (index * every_ms, index * every_ms + size_ms));
        for zone in [None, Some(TimeZone::UTC)] {
            let windows = FixedWindows::new(size_ms, every_ms, zone).unwrap();
            for time_ms in -20..20 {
                let expected: Vec<_> =
                    all_windows.clone().filter(|(start, end)| (*start..*end).contains(&time_ms)).collect();
                assert_eq!(list_windows(&windows, time_ms), expected);
                let last_end = all_windows.clone().map(|(_, end)| end).filter(|end| *end <= time_ms).max();
                assert_eq!(Some(windows.get_last_end(time_ms)), last_end);
            }
        }
    }
}

#[test]
fn extreme_times_have_windows() {
    let (min_ms, max_ms) = (Timestamp::MIN.as_millisecond(), Timestamp::MAX.as_millisecond());
    for zone in [None, TimeZone::get("America/New_York").ok(), TimeZone::get("Australia/Sydney").ok()] {
        let windows = FixedWindows::new(DAY, DAY, zone).unwrap();
        for time_ms in
            [i64::MIN, -(1 << 59), min_ms, -62_135_596_800_000, max_ms, 253_402_300_799_999, 1 << 59, i64::MAX]
        {
            let [(start, end)] = list_windows(&windows, time_ms)[..] else { panic!("{time_ms}") };
            assert!((start..=end).contains(&time_ms));
            assert_eq!(windows.get_last_end(time_ms), start);
        }
    }
}

#[test]
fn zoned_windows_follow_local_time() {
    for (zone, size_ms, start, expected_ms) in [
        ("Asia/Kolkata", HOUR, "2024-01-01T07:00+05:30", HOUR),
        ("America/New_York", DAY, "2024-03-10T00:00-05:00", 23 * HOUR),
        ("America/New_York", DAY, "2024-11-03T00:00-04:00", 25 * HOUR),
        ("America/New_York", DAY, "2100-03-14T00:00-05:00", 23 * HOUR),
        ("America/New_York", 6 * HOUR, "2024-03-10T00:00-05:00", 5 * HOUR),
        ("America/New_York", 2 * HOUR, "2024-03-10T03:00-04:00", HOUR),
        ("America/New_York", HOUR, "2024-11-03T01:00-04:00", HOUR),
        ("America/New_York", HOUR, "2024-11-03T01:00-05:00", HOUR),
        ("America/New_York", MINUTE, "2024-11-03T01:59-04:00", MINUTE),
        ("Europe/Berlin", 2 * HOUR, "2024-10-27T02:00+02:00", 3 * HOUR),
        ("Australia/Lord_Howe", HOUR, "2024-04-07T01:00+11:00", 90 * MINUTE),
        // Midnight is skipped, is the transition itself, and occurs twice.
        ("America/Sao_Paulo", DAY, "2017-10-15T01:00-02:00", 23 * HOUR),
        ("America/Sao_Paulo", DAY, "2018-02-17T00:00-02:00", 25 * HOUR),
        ("America/Havana", DAY, "2023-11-05T00:00-04:00", 25 * HOUR),
        // December 30 was skipped.
        ("Pacific/Apia", DAY, "2011-12-29T00:00-10:00", DAY),
    ] {
        let windows = FixedWindows::new(size_ms, size_ms, Some(TimeZone::get(zone).unwrap())).unwrap();
        let (start_ms, end_ms) = (parse_millis(start), parse_millis(start) + expected_ms);
        for time_ms in [start_ms, start_ms.midpoint(end_ms), end_ms - 1] {
            assert_eq!(list_windows(&windows, time_ms), [(start_ms, end_ms)], "{zone} {start}");
        }
    }
}

#[test]
fn hopping_days_end_at_midnight() {
    let windows = FixedWindows::new(3 * DAY, 2 * DAY, Some(TimeZone::get("America/New_York").unwrap())).unwrap();
    let expected =
        [("2024-03-08T00:00-05:00", "2024-03-11T00:00-04:00"), ("2024-03-10T00:00-05:00", "2024-03-13T00:00-04:00")];
    let actual = list_windows(&windows, parse_millis("2024-03-10T23:59-04:00"));
    assert_eq!(actual, expected.map(|(start, end)| (parse_millis(start), parse_millis(end))));
}

#[test]
fn all_times_around_a_transition_agree_on_the_windows() {
    let transitions = [
        ("America/New_York", "2024-03-10T07:00Z"),
        ("America/New_York", "2024-11-03T06:00Z"),
        ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
        ("America/Havana", "2023-11-05T05:00Z"),
        ("Pacific/Apia", "2011-12-30T10:00Z"),
    ];
    let minutes =
        [(15, 15), (35, 35), (60, 60), (120, 120), (1_440, 1_440), (60, 15), (50, 35), (150, 120), (1_440, 300)];
    for ((zone, transition), (size, every)) in
        transitions.into_iter().flat_map(|case| minutes.map(|sizes| (case, sizes)))
    {
        let context = format!("{zone} {transition} {size} {every}");
        let windows = FixedWindows::new(size * MINUTE, every * MINUTE, Some(TimeZone::get(zone).unwrap())).unwrap();
        // Every bound is a multiple of 5 minutes.
        let times =
            (-300..300).flat_map(|step| [-1, 0].map(|delta| parse_millis(transition) + step * 5 * MINUTE + delta));
        let all_windows: BTreeSet<_> = times.clone().flat_map(|time_ms| list_windows(&windows, time_ms)).collect();
        assert!(all_windows.iter().is_sorted_by(|left, right| left.0 < right.0 && left.1 < right.1), "{context}");
        for time_ms in times {
            let expected: Vec<_> =
                all_windows.iter().copied().filter(|(start, end)| (*start..*end).contains(&time_ms)).collect();
            assert!(if size == every { expected.len() == 1 } else { !expected.is_empty() }, "{context}");
            assert_eq!(list_windows(&windows, time_ms), expected, "{context}");
            if let Some(last_end) = all_windows.iter().map(|(_, end)| *end).filter(|end| *end <= time_ms).max() {
                assert_eq!(windows.get_last_end(time_ms), last_end, "{context}");
            }
        }
    }
}

#[test]
fn days_start_at_local_midnight_in_every_zone() {
    let mut transition_count = 0;
    for name in jiff::tz::db().available() {
        let zone = TimeZone::get(name.as_str()).unwrap();
        let windows = FixedWindows::new(DAY, DAY, Some(zone.clone())).unwrap();
        let transitions = zone.following("1970-01-01T00:00Z".parse().unwrap()).map(|transition| transition.timestamp());
        for timestamp in transitions.take_while(|timestamp| timestamp.as_millisecond() < 70 * 365 * DAY) {
            let noon = zone.to_zoned_datetime(zone.to_datetime(timestamp).date().at(12, 0, 0, 0)).unwrap();
            let expected = [noon.clone(), noon.tomorrow().unwrap()].map(|day| day.start_of_day().unwrap().timestamp());
            let actual = list_windows(&windows, noon.timestamp().as_millisecond());
            assert_eq!(actual, [expected.map(Timestamp::as_millisecond).into()], "{name} {timestamp}");
            transition_count += 1;
        }
    }
    assert!(transition_count > 10_000);
}
