use std::io::Read;

use catchment_text::{decode, read_file, strip_bom};

fn read_content(content: &[u8], max_bytes: usize) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    read_file(file.path(), max_bytes).map_err(|error| error.to_string())
}

#[test]
fn utf8_and_utf16_files_decode_to_the_same_text() {
    let with_bom = "\u{feff}é\r\n\u{feff}😀";
    let encode_utf16 = |to_bytes: fn(u16) -> [u8; 2]| with_bom.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
    for content in [with_bom.into(), encode_utf16(u16::to_le_bytes), encode_utf16(u16::to_be_bytes)] {
        assert_eq!(read_content(&content, 100).unwrap(), "é\r\n\u{feff}😀");
    }
}

#[test]
fn invalid_utf8_is_preserved_in_a_stream_and_rejected_in_a_file() {
    let mut decoded = Vec::new();
    decode(&b"\xEF\xBB\xBFa\n\xC3\x28"[..]).read_to_end(&mut decoded).unwrap();
    assert_eq!(decoded, b"a\n\xC3\x28");
    assert_eq!(read_content(&decoded, 100).unwrap_err(), "line 2 is not UTF-8");
}

#[test]
fn cr_is_a_line_terminator_only_in_a_file_without_lf() {
    assert_eq!(read_content(b"a\r\rb\r", 100).unwrap(), "a\n\nb\n");
    assert_eq!(read_content(b"a\rb\n", 100).unwrap(), "a\rb\n");
}

#[test]
fn max_bytes_is_inclusive() {
    assert_eq!(read_content(b"abcd", 4).unwrap(), "abcd");
    assert_eq!(read_content(b"abcde", 4).unwrap_err(), "the file is larger than the limit of 4 bytes");
}

#[test]
fn strip_bom_removes_only_a_leading_utf8_bom() {
    assert_eq!(strip_bom(b"\xEF\xBB\xBFa"), b"a");
    for content in [&b""[..], b"\xEF\xBB", b"a\xEF\xBB\xBF", b"\xFF\xFEa\0"] {
        assert_eq!(strip_bom(content), content);
    }
}
