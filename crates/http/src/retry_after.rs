//! Reads the `Retry-After` header.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

/// The delay in `Retry-After`, as seconds or as a date (RFC 9110 section 10.2.3). It is zero if there is no valid one.
pub fn parse_retry_after(headers: &HeaderMap) -> Duration {
    let get_text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let text = get_text(RETRY_AFTER);
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().map_or(Duration::MAX, Duration::from_secs);
    }
    // The server's own clock makes the delay independent of clock skew.
    let now = httpdate::parse_http_date(get_text(DATE)).unwrap_or_else(|_| SystemTime::now());
    httpdate::parse_http_date(text).ok().and_then(|date| date.duration_since(now).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_in_any_of_three_formats() {
        for (retry_after, expected_seconds) in [
            ("120", 120),
            ("Tue, 01 Jan 2013 10:00:30 GMT", 30),
            ("Tuesday, 01-Jan-13 10:00:30 GMT", 30),
            ("Tue Jan  1 10:00:30 2013", 30),
            ("Tue, 01 Jan 2013 09:00:00 GMT", 0),
            ("99999999999999999999999", u64::MAX),
            ("-1", 0),
            ("soon", 0),
        ] {
            let headers = [(DATE, "Tue, 01 Jan 2013 10:00:00 GMT"), (RETRY_AFTER, retry_after)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(parse_retry_after(&headers).as_secs(), expected_seconds, "{retry_after}");
        }
    }
}
