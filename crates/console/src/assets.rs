//! The page, its style and its scripts, which are embedded in the binary.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

/// The path and content of each file under `assets/`, as `build.rs` lists them.
const ASSETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub async fn get_asset(uri: Uri) -> impl IntoResponse {
    let requested = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let (name, text) = ASSETS.iter().find(|(name, _)| *name == requested).ok_or(StatusCode::NOT_FOUND)?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        Some("js") => "text/javascript",
        _ => "text/plain",
    };
    Ok::<_, StatusCode>(([(header::CONTENT_TYPE, format!("{media_type}; charset=utf-8"))], *text))
}
