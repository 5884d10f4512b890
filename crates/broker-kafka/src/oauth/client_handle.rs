//! Gives a token to a client.
#![allow(unsafe_code)]

use std::ffi::c_char;

use rdkafka::bindings as sys;
use rdkafka::types::RDKafkaRespErr;

use super::token::Token;

/// A live client. Only `Connected` creates one, and unsubscribes it before the client is destroyed.
#[derive(PartialEq, Eq)]
pub struct ClientHandle(pub *mut sys::rd_kafka_t);

// SAFETY: librdkafka's clients may be used on any thread.
unsafe impl Send for ClientHandle {}
// SAFETY: and on several at once.
unsafe impl Sync for ClientHandle {}

impl ClientHandle {
    /// Returns whether the client accepted the token. Its reason for not doing so may quote the token.
    pub fn set_token(&self, token: &Token) -> bool {
        let mut extensions: Vec<_> = token.extensions.iter().map(|text| text.as_ptr()).collect();
        let mut reason: [c_char; 256] = [0; 256];
        // SAFETY: the client is live, each text ends in NUL and is copied, and both lengths are the buffers' own.
        let code = unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                self.0,
                token.value.as_ptr(),
                token.expires_ms,
                c"catchment".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                reason.as_mut_ptr(),
                reason.len(),
            )
        };
        code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}
