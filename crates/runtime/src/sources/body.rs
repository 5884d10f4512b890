//! Reads a request's body into memory of its own.

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};

/// Copies each chunk as it comes. A chunk keeps the whole buffer that it was read into alive, so holding on to the
/// chunks of a body that trickles in would take thousands of times its length.
///
/// `on_chunk` gets the length of each chunk.
pub async fn read_body<B: Body<Data = Bytes> + Unpin>(
    mut body: B,
    on_chunk: impl Fn(usize),
) -> Result<Vec<u8>, B::Error> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        if let Some(chunk) = frame?.data_ref() {
            bytes.extend_from_slice(chunk);
            on_chunk(chunk.len());
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{FutureExt, stream};
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    #[test]
    fn no_chunk_is_held_while_the_next_is_read() {
        let buffer = Bytes::from(b"trickle".to_vec());
        let chunks = (0..buffer.len()).map(|at| {
            assert!(buffer.is_unique(), "chunk {at} came while another held the buffer");
            Ok::<_, Infallible>(Frame::data(buffer.slice(at..=at)))
        });
        assert_eq!(
            read_body(StreamBody::new(stream::iter(chunks)), drop).now_or_never(),
            Some(Ok(b"trickle".to_vec()))
        );
    }
}
