//! A streamed output file, compressed if its name ends in `.gz`.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

pub(crate) enum Output<W: Write> {
    Plain(W),
    Gzip(Box<BufWriter<GzEncoder<W>>>),
}

impl<W: Write> Output<W> {
    pub(crate) fn new(path: &Path, file: W) -> Self {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            Self::Gzip(Box::new(BufWriter::with_capacity(1 << 16, GzEncoder::new(file, Compression::new(4)))))
        } else {
            Self::Plain(file)
        }
    }

    pub(crate) fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(file) => Ok(file),
            Self::Gzip(buffer) => buffer.into_inner()?.finish(),
        }
    }
}

impl<W: Write> Write for Output<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzip(buffer) => buffer.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.flush(),
            Self::Gzip(buffer) => buffer.flush(),
        }
    }
}
