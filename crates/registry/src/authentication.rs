//! The `Authorization` header of each request.

use std::sync::Arc;

use catchment_http::TokenCache;
use reqwest::header::HeaderValue;

#[derive(Clone)]
pub enum Authentication {
    None,
    Fixed(HeaderValue),
    OAuth(Arc<TokenCache>),
}

impl Authentication {
    /// `rejected` is a header to which the registry has just responded with 401.
    pub fn get_header(&self, rejected: Option<&HeaderValue>) -> Result<Option<HeaderValue>, String> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(header) => Ok(Some(header.clone())),
            Self::OAuth(cache) => cache.get_header_blocking(rejected).map(Some),
        }
    }
}
