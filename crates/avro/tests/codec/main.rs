//! The schema parser, the decoder and the encoder, through the crate's public interface.

mod decoding;
mod encoding;
mod limits;
mod resolution;
mod schemas;
mod support;
