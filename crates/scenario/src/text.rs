//! Text files as editors and spreadsheets save them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use cotenant_core::Bytes;
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

/// The most that a file which is read whole may unpack to.
pub const TEXT_LIMIT: Bytes = Bytes::mib(512);

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file unpacks to more than this limit.
#[derive(Debug, thiserror::Error)]
#[error("it is larger than the limit of {0}")]
pub struct PastLimit(pub Bytes);

/// A reader that fails, where `Read::take` would pretend that the file had ended.
struct Limited<R> {
    inner: R,
    limit: Bytes,
    read: Bytes,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.read += Bytes(count as u64);
        if self.read > self.limit {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, PastLimit(self.limit)));
        }
        Ok(count)
    }
}

/// The content of `source`, unpacked if it is gzip; reading fails past `limit`.
pub fn unpack<'a>(source: impl Read + 'a, limit: Bytes) -> io::Result<impl Read + 'a> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let inner: Box<dyn Read + 'a> = if source.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(source))
    } else {
        Box::new(source)
    };
    Ok(Limited { inner, limit, read: Bytes::ZERO })
}

/// `source` as UTF-8 with no byte-order mark. UTF-16 is known by its mark.
pub fn transcoded(source: impl Read) -> impl Read {
    DecodeReaderBytes::new(source)
}

/// The whole of a text file, unpacked and decoded.
pub fn read(path: &Path) -> io::Result<String> {
    read_from(File::open(path)?, TEXT_LIMIT)
}

/// All the text of `source`, unpacked and decoded. Bytes that are not UTF-8 become U+FFFD.
pub fn read_from(source: impl Read, limit: Bytes) -> io::Result<String> {
    let mut bytes = Vec::new();
    transcoded(unpack(source, limit)?).read_to_end(&mut bytes)?;
    // Archives, databases and UTF-16 without its mark all have a zero among their first bytes.
    if bytes.iter().take(16).any(|&byte| byte == 0) {
        let message =
            "it is not a text file; unpack an archive, save a spreadsheet as CSV, or save text as UTF-8";
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A user's text, made short and safe to show in a terminal.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown =
        text.chars().take(SHOWN).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    shown.chain(text.chars().nth(SHOWN).map(|_| '…')).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn encodings_give_the_same_text() {
        let text = "Größe;µs\r\n";
        let marked = format!("\u{feff}{text}");
        for bytes in [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(read_from(&bytes[..], TEXT_LIMIT).unwrap(), text);
        }
    }

    #[test]
    fn unpacking_stops_at_the_limit() {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&[b' '; 4096]).unwrap();
        let packed = packer.finish().unwrap();
        let read = |limit| unpack(&packed[..], limit).unwrap().read_to_end(&mut Vec::new());
        assert_eq!(read(Bytes::kib(4)).unwrap(), 4096);
        assert!(read(Bytes::kib(3)).unwrap_err().to_string().contains("limit of 3 KiB"));
    }
}
