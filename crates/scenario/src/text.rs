//! Text files as editors and spreadsheets save them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use cotenant_core::Bytes;
use flate2::bufread::MultiGzDecoder;

/// The most that a file which is read whole may unpack to.
pub const TEXT_LIMIT: Bytes = Bytes::mib(512);

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file unpacks to more than this limit.
#[derive(Debug, thiserror::Error)]
#[error("its unpacked size is past the limit of {0}")]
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

/// The whole of a text file, unpacked and decoded.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    unpack(File::open(path)?, TEXT_LIMIT)?.read_to_end(&mut bytes)?;
    decode(bytes)
}

/// Whether `start` opens UTF-16 text, and if so whether it is big-endian.
pub fn utf16_order(start: &[u8]) -> Option<bool> {
    match start {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => Some(false),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, ..] => Some(true),
        _ => None,
    }
}

/// Decodes UTF-8, UTF-16 or, failing those, Latin-1, and drops a byte-order mark.
pub fn decode(bytes: Vec<u8>) -> io::Result<String> {
    let invalid = |message| io::Error::new(io::ErrorKind::InvalidData, message);
    let mut text = match utf16_order(&bytes) {
        Some(_) if bytes.len() % 2 == 1 => return Err(invalid("its UTF-16 text is cut short")),
        Some(big_endian) => {
            let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
            char::decode_utf16(bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])))
                .collect::<Result<_, _>>()
                .map_err(|_| invalid("its UTF-16 text is damaged"))?
        }
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| error.as_bytes().iter().map(|&byte| char::from(byte)).collect()),
    };
    if text.starts_with("PK\u{3}\u{4}") {
        return Err(invalid("it is a zip archive or a spreadsheet; unpack it, or save it as CSV"));
    }
    if text.contains('\0') {
        return Err(invalid("it is not a text file"));
    }
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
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
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.chars().map(|c| c as u8).collect(),
        ] {
            assert_eq!(decode(bytes).unwrap(), text);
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
