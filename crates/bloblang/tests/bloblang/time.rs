//! Timestamps and durations.

use crate::{check, fails};

#[test]
fn a_layout_writes_each_of_its_fields() {
    let at = r#""2013-02-03T04:05:06.0789-03:30""#;
    for (layout, text) in [
        ("2006 06 January Jan 01 1 Monday Mon", "2013 13 February Feb 02 2 Sunday Sun"),
        ("02|_2|2|002|__2|_2006", "03| 3|3|034| 34|_2013"),
        ("15 03 3 04 4 05 5 PM pm", "04 04 4 05 5 06 6 AM am"),
        ("05.000 05,000000 05.999999 05.9", "06.078 06,078900 06.0789 06"),
        ("Z07:00 -0700 -07 -07:00:00 MST", "-03:30 -0330 -03 -03:30:00 -0330"),
        ("Month Janet", "Month Janet"),
    ] {
        check(&format!("root = this.ts_format({layout:?})"), at, text);
    }
}

#[test]
fn a_layout_reads_what_go_reads() {
    for (layout, text, instant) in [
        ("1/2/2006 15:04", "12/1/2010 8:26", "2010-12-01T08:26:00Z"),
        ("Jan _2 06 3:04PM", "FEB  3 69 12:10AM", "1969-02-03T00:10:00Z"),
        ("2006 002", "2020 366", "2020-12-31T00:00:00Z"),
        ("15:04:05", "01:02:03,25", "0000-01-01T01:02:03.25Z"),
        ("2006 15 MST -0700", "2020 10 EST -0500", "2020-01-01T10:00:00-05:00"),
        ("2006-01-02 15:04:05", "9999-12-31 23:59:59", "9999-12-31T23:59:59Z"),
    ] {
        check(&format!("root = content().ts_parse({layout:?}).string()"), text, instant);
    }
    for text in ["2020-1-02", "2020-01-02 ", "2020-13-01", ""] {
        fails(r#"root = content().ts_parse("2006-01-02")"#, text, "does not match the format");
    }
}

#[test]
fn strftime_takes_flags_widths_and_weeks() {
    let at = r#""2016-01-03T04:05:06.5+05:30""#;
    check(r#"root = this.ts_strftime("%G-%V-%u %U %W %j %e|%-d|%_m|%5Y")"#, at, "2015-53-7 01 00 003  3|3| 1|02016");
    check(
        r#"root = this.ts_strftime("%^a %#p %P %f %z %:z %::z %Q %")"#,
        at,
        "SUN am am 500000 +0530 +05:30 +05:30:00 %Q %",
    );
    check(r#"root = content().ts_strptime("%G-%V-%u %I%p").string()"#, "2015-53-7 12pm", "2016-01-03T12:00:00Z");
}

#[test]
fn an_impossible_date_or_a_bare_zone_name_fails() {
    fails(r#"root = content().ts_strptime("%F")"#, "2020-02-31", "no such date");
    fails(r#"root = content().ts_strptime("%Y %j")"#, "2021 366", "no such date");
    fails(r#"root = content().ts_strptime("%R %Z")"#, "10:00 EST", "ambiguous");
    fails(r#"root = content().ts_parse("15:04 MST")"#, "10:00 EST", "ambiguous");
    check(r#"root = content().ts_parse("2006 15:04 MST").ts_unix()"#, "1970 10:00 GMT", "36000");
}

#[test]
fn the_fraction_of_a_unix_time_is_its_shortest_decimal() {
    check("root = this.ts_unix_nano()", "1700000000.123", "1700000000123000000");
    check("root = this.ts_unix_milli()", "-1.25", "-1250");
}

#[test]
fn a_duration_beyond_64_bits_fails() {
    fails("root = this.ts_unix_nano()", r#""2263-01-01T00:00:00Z""#, "overflows");
    fails("root = this.ts_sub(0)", r#""2263-01-01T00:00:00Z""#, "overflows");
    fails("root = this.parse_duration_iso8601()", r#""P300Y""#, "overflows");
    fails("root = this.parse_duration()", r#""9999999h""#, "does not fit");
    fails("root = this.ts_unix()", "1e30", "out of range");
}

#[test]
fn days_follow_the_zone_and_hours_the_clock() {
    let add = |period| {
        format!(r#"root = this.ts_tz("America/New_York").ts_add_iso8601("{period}").ts_format("Jan 2 15:04 MST")"#)
    };
    check(&add("P1D"), r#""2021-03-13T17:00:00Z""#, "Mar 14 12:00 EDT");
    check(&add("PT24H"), r#""2021-03-13T17:00:00Z""#, "Mar 14 13:00 EDT");
    check(&add("P1M"), r#""2021-01-31T17:00:00Z""#, "Mar 3 12:00 EST");
    // A month written with a decimal point has the mean length.
    check(&add("P1.0M"), r#""2021-01-01T17:00:00Z""#, "Jan 31 22:29 EST");
}

#[test]
fn tz_is_the_zone_of_text_that_has_none() {
    for (local, expected) in [
        ("15/07/2025 09:30", "2025-07-15T08:30:00Z"),
        ("15/01/2025 09:30", "2025-01-15T09:30:00Z"),
        // The clocks skip from 01:00 to 02:00.
        ("30/03/2025 01:30", "2025-03-30T01:30:00Z"),
        // The clocks repeat 01:00 to 02:00.
        ("26/10/2025 01:30", "2025-10-26T00:30:00Z"),
    ] {
        for call in
            [r#"ts_parse("02/01/2006 15:04", "Europe/Lisbon")"#, r#"ts_strptime(format: "%d/%m/%Y %R", tz: this.tz)"#]
        {
            let input = format!(r#"{{"at":"{local}","tz":"Europe/Lisbon"}}"#);
            check(&format!("root = this.at.{call}.string()"), &input, expected);
        }
    }
    let parse = |format: &str| format!(r#"root = this.ts_strptime("{format}", "America/New_York").string()"#);
    check(&parse("%F %R"), r#""2025-03-09 02:30""#, "2025-03-09T07:30:00Z");
    check(&parse("%F %R"), r#""2025-11-02 01:30""#, "2025-11-02T05:30:00Z");
    check(&parse("%F %R %z"), r#""2025-07-15 09:30 +0200""#, "2025-07-15T09:30:00+02:00");
    check(&parse("%F %R %Z"), r#""2025-07-15 09:30 UTC""#, "2025-07-15T09:30:00Z");
    check(&parse("%s"), r#""0""#, "1970-01-01T00:00:00Z");
    fails(r#"root = "2025".ts_parse("2006", this)"#, r#""Lisbon""#, "`tz` must be");
}
