//! An OAUTHBEARER token in the form that librdkafka takes.

use std::ffi::CString;

/// A secret, so it has no `Debug`.
pub struct Token {
    pub value: CString,
    pub expires_ms: i64,
    /// Keys and values alternately.
    pub extensions: Vec<CString>,
}

impl Token {
    pub fn new(token: catchment_http::Token, extensions: Vec<CString>) -> Self {
        let value = CString::new(token.value).expect("a parsed token has no NUL byte");
        Self { value, expires_ms: token.expires_ms, extensions }
    }
}
