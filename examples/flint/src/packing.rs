//! Files whose bytes are not their text, and which can therefore be read only from the start.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use crate::wire::Failure;

const BUFFER_BYTES: usize = 128 << 10;
/// Where a tar archive has its mark, and the mark in its POSIX and GNU forms.
const TAR_MARK_AT: usize = 257;
const TAR_MARKS: [&[u8; 8]; 2] = [b"ustar\x0000", b"ustar  \0"];

/// How a file holds its text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
    Utf16,
}

impl Packing {
    /// Tells by the first bytes, since a pipe has no name, and a browser may unpack a file and keep its `.gz`.
    pub(crate) fn of(mut file: impl Read) -> io::Result<Option<Self>> {
        Ok(match start_of(&mut file)?[..] {
            [0x1f, 0x8b, ..] => Some(Packing::Gzip),
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Packing::Zstd),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some(Packing::Utf16),
            _ => None,
        })
    }

    /// How many bytes of text to expect for each of the file.
    pub(crate) fn usual_ratio(self) -> u64 {
        if self == Packing::Utf16 { 1 } else { 4 }
    }

    /// The file's text in UTF-8, through all its members or frames, for which about `memory` bytes may be used.
    pub(crate) fn unpack(self, file: Box<dyn BufRead>, memory: usize) -> io::Result<Box<dyn BufRead>> {
        let mut bytes: Box<dyn Read> = match self {
            Packing::Gzip => Box::new(MultiGzDecoder::new(file)),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(file)?;
                decoder.window_log_max(memory.ilog2().min(31))?;
                Box::new(decoder)
            }
            Packing::Utf16 => Box::new(file),
        };
        let start = Cursor::new(start_of(&mut bytes)?);
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(start.chain(bytes));
        Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, text)))
    }
}

/// Reads the first bytes. It refuses a tar archive, which is valid UTF-8, so that its headers would pass for text.
fn start_of(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = TAR_MARK_AT + TAR_MARKS[0].len();
    let mut start = Vec::with_capacity(length);
    file.take(length as u64).read_to_end(&mut start)?;
    if TAR_MARKS.iter().any(|mark| start.get(TAR_MARK_AT..) == Some(&mark[..])) {
        return Err(io::Error::other(Failure::Fatal("it is a tar archive; extract its files first".into())));
    }
    Ok(start)
}

/// The failure for an error from [`Packing::unpack`] or its text. Only one that is not the decoder's own may go away.
pub(crate) fn failure(error: io::Error) -> Failure {
    match error.downcast::<Failure>() {
        Ok(failure) => failure,
        Err(error) if error.raw_os_error().is_some() => error.into(),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Failure::Fatal("it is truncated: its compressed data ends too early".into())
        }
        // The zstd crate tells its errors apart only by their words.
        Err(error) if error.to_string().contains("too much memory") => Failure::Fatal(
            "its compression window is over a quarter of an executor's memory; raise --mem".into(),
        ),
        Err(error) => Failure::Fatal(format!("its compressed data is damaged: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn zstd(bytes: &[u8], window_log: u32) -> Vec<u8> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 0).unwrap();
        encoder.window_log(window_log).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn text(file: &[u8]) -> Result<String, String> {
        let packing = Packing::of(file).unwrap().unwrap();
        let text = packing.unpack(Box::new(Cursor::new(file.to_vec())), 1 << 20).and_then(io::read_to_string);
        text.map_err(|error| match failure(error) {
            Failure::Fatal(why) => why,
            other => panic!("another attempt would not help with {other}"),
        })
    }

    #[test]
    fn every_member_and_frame_is_read() {
        let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0xy".to_vec();
        let utf16 = Vec::from_iter("\u{feff}aé\n".encode_utf16().flat_map(u16::to_le_bytes));
        for file in [
            [gzip(b"a"), gzip(b""), gzip("é\n".as_bytes())].concat(),
            [skippable.clone(), zstd(b"a", 20), skippable, zstd("é\n".as_bytes(), 20)].concat(),
            gzip(&utf16),
            utf16,
        ] {
            assert_eq!(text(&file).unwrap(), "aé\n");
        }
        assert_eq!(Packing::of(&b"P*M plain"[..]).unwrap(), None);
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_truncated() {
        for member in [gzip(b"some words\n"), zstd(b"some words\n", 20)] {
            let file = member.repeat(2);
            for length in (4..file.len()).filter(|&length| length != member.len()) {
                assert!(text(&file[..length]).unwrap_err().contains("truncated"), "{length}");
            }
        }
    }

    #[test]
    fn other_failures_name_their_cause() {
        let mut damaged = gzip(b"some words\n");
        *damaged.iter_mut().nth_back(5).unwrap() ^= 1;
        assert!(text(&damaged).unwrap_err().contains("damaged"));
        assert!(text(&zstd(b"a", 21)).unwrap_err().contains("raise --mem"));
    }
}
