//! The codecs behind `compress` and `decompress`.

use std::fmt;
use std::io::{self, Read, Write};

use flate2::{Compression, bufread};
use zstd_safe::{DCtx, InBuffer, OutBuffer};

use crate::limits::MAX_BYTES;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// RFC 1952. Several members in a row are read as one.
    Gzip,
    /// RFC 1950.
    Zlib,
    /// Bare DEFLATE, RFC 1951.
    Flate,
    /// Snappy's block format.
    Snappy,
    /// LZ4's frame format.
    Lz4,
    /// Zstandard.
    Zstd,
    /// bzip2, which is only read.
    Bzip2,
}

/// Why a codec gave nothing. The text never quotes the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodecError {
    /// The data is not in this format, or is cut short.
    Corrupt,
    /// The result would be larger than [`MAX_BYTES`].
    TooLarge,
    /// The codec has no such level.
    Level,
    /// The format is only read.
    ReadOnly,
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Corrupt => f.write_str("the data is not in this format, or is damaged or cut short"),
            Self::TooLarge => write!(f, "the result would be larger than {} MiB", MAX_BYTES >> 20),
            Self::Level => f.write_str("`level` must be from 0 to 9, or -1 for the default"),
            Self::ReadOnly => f.write_str("bzip2 can only be decompressed"),
        }
    }
}

impl std::error::Error for CodecError {}

impl Codec {
    /// Every codec by name. `pgzip` is gzip, which Benthos writes on several threads.
    pub const NAMES: [(&str, Self); 8] = [
        ("gzip", Self::Gzip),
        ("pgzip", Self::Gzip),
        ("zlib", Self::Zlib),
        ("flate", Self::Flate),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
        ("bzip2", Self::Bzip2),
    ];

    /// Appends `data` compressed. A `level` of -1 is the default, and Snappy and LZ4 have only one.
    pub fn compress(self, level: i64, data: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        let deflate_level = || match level {
            -1 => Ok(Compression::default()),
            -2 => Ok(Compression::fast()),
            0..=9 => Ok(Compression::new(level as u32)),
            _ => Err(CodecError::Level),
        };
        let written = match self {
            Self::Gzip => bufread::GzEncoder::new(data, deflate_level()?).read_to_end(out).is_ok(),
            Self::Zlib => bufread::ZlibEncoder::new(data, deflate_level()?).read_to_end(out).is_ok(),
            Self::Flate => bufread::DeflateEncoder::new(data, deflate_level()?).read_to_end(out).is_ok(),
            Self::Snappy => append(out, snap::raw::max_compress_len(data.len()), |room| {
                snap::raw::Encoder::new().compress(data, room).ok()
            }),
            Self::Lz4 if level > 9 => return Err(CodecError::Level),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(data).is_ok() && encoder.finish().is_ok()
            }
            Self::Zstd => append(out, zstd_safe::compress_bound(data.len()), |room| {
                zstd_safe::compress(room, data, level.clamp(0, 19) as i32).ok()
            }),
            Self::Bzip2 => return Err(CodecError::ReadOnly),
        };
        written.then_some(()).ok_or(CodecError::TooLarge)
    }

    /// Appends `data` decompressed, and stops as soon as that passes [`MAX_BYTES`].
    pub fn decompress(self, data: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        self.decompress_up_to(MAX_BYTES, data, out)
    }

    /// [`Self::decompress`], with a limit of `max_bytes`.
    pub fn decompress_up_to(self, max_bytes: usize, data: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        let mut read_bounded = |decoder: &mut dyn Read| {
            let length =
                decoder.take((max_bytes as u64).saturating_add(1)).read_to_end(out).map_err(|_| CodecError::Corrupt)?;
            if length > max_bytes { Err(CodecError::TooLarge) } else { Ok(()) }
        };
        match self {
            Self::Gzip => read_bounded(&mut bufread::MultiGzDecoder::new(data)),
            Self::Zlib => read_bounded(&mut bufread::ZlibDecoder::new(data)),
            Self::Flate => read_bounded(&mut bufread::DeflateDecoder::new(data)),
            Self::Lz4 => read_bounded(&mut Lz4Frames(lz4_flex::frame::FrameDecoder::new(data))),
            Self::Zstd => read_bounded(&mut ZstdFrames { context: DCtx::create(), data, is_in_frame: false }),
            Self::Bzip2 => read_bounded(&mut bzip2::bufread::MultiBzDecoder::new(data)),
            Self::Snappy => match snap::raw::decompress_len(data).map_err(|_| CodecError::Corrupt)? {
                // No element of a block stands for more than 22 times its own length.
                length if length / 32 > data.len() => Err(CodecError::Corrupt),
                length if length > max_bytes => Err(CodecError::TooLarge),
                length => append(out, length, |room| snap::raw::Decoder::new().decompress(data, room).ok())
                    .then_some(())
                    .ok_or(CodecError::Corrupt),
            },
        }
    }
}

/// Lets `fill` write up to `most` bytes at the end of `out`, and say how many it did.
fn append(out: &mut Vec<u8>, most: usize, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
    let start = out.len();
    out.resize(start + most, 0);
    let length = fill(&mut out[start..]);
    out.truncate(start + length.unwrap_or(0));
    length.is_some()
}

/// Reads on where the decoder would stop, at the end of each frame.
struct Lz4Frames<'d>(lz4_flex::frame::FrameDecoder<&'d [u8]>);

impl Read for Lz4Frames<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(room)?;
            if length > 0 || room.is_empty() || self.0.get_ref().is_empty() {
                return Ok(length);
            }
        }
    }
}

struct ZstdFrames<'d> {
    context: DCtx<'static>,
    data: &'d [u8],
    is_in_frame: bool,
}

impl Read for ZstdFrames<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut output = OutBuffer::around(room);
        while output.pos() == 0 && (self.is_in_frame || !self.data.is_empty()) {
            let mut input = InBuffer::around(self.data);
            let wanted =
                self.context.decompress_stream(&mut output, &mut input).map_err(|_| io::ErrorKind::InvalidData)?;
            if input.pos() + output.pos() == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            (self.data, self.is_in_frame) = (&self.data[input.pos()..], wanted > 0);
        }
        Ok(output.pos())
    }
}
