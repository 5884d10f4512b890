//! Describes a failed request without its URL.

use std::error::Error;
use std::{io, iter};

use rustls::CertificateError;

/// Reports only the innermost cause, since the outer ones quote the URL.
pub fn describe_request_error(error: reqwest::Error) -> String {
    fn get_cause<'e>(error: &&'e (dyn Error + 'static)) -> Option<&'e (dyn Error + 'static)> {
        let wrapped = (*error).downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &(dyn Error + 'static)).or_else(|| (*error).source())
    }
    let error = error.without_url();
    let innermost = iter::successors(Some(&error as &(dyn Error + 'static)), get_cause).last().unwrap_or(&error);
    match innermost.downcast_ref() {
        // This one quotes the host, which may come from a record.
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {
            rustls::Error::InvalidCertificate(CertificateError::NotValidForName).to_string()
        }
        _ => innermost.to_string(),
    }
}
