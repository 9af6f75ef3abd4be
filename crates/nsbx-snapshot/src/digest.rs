//! SHA-256 digests.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::str::FromStr;

use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::error::{Error, IoContext, Result};
use crate::progress::Meter;

const READ_BYTES: u64 = 256 << 10;
const SHORT_BYTES: usize = 6;

/// A SHA-256 digest, written as lowercase hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes a file's content.
    pub fn of_file(path: &Utf8Path) -> Result<Self> {
        Ok(hash_file(path.as_std_path(), &Meter::new(&()))?.0)
    }

    /// Hashes bytes.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The first 12 digits, for display.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..SHORT_BYTES])
    }

    /// Prefixes each field with its length, so that different sequences never give the same input.
    pub(crate) fn of_fields(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Sha256::new();
        for field in fields {
            hasher.update((field.as_ref().len() as u64).to_le_bytes());
            hasher.update(field);
        }
        Self(hasher.finalize().into())
    }
}

/// The hashing of a file, which can be broken off and taken up again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hashing {
    state: Sha256,
    /// How much of the file has gone into it.
    length: u64,
}

impl Hashing {
    /// Reads on to the offset `end` or the file's end, for as long as `goes_on` says so. That is
    /// told how many bytes were last read.
    pub(crate) fn read_up_to(
        &mut self,
        (file, path): (&File, &Path),
        end: u64,
        mut goes_on: impl FnMut(u64) -> Result<bool>,
    ) -> Result<()> {
        // The buffer is never empty, so that a file which grows is read to its end.
        let left = file.metadata().cannot("inspect", path)?.len().saturating_sub(self.length);
        let mut buffer = vec![0; READ_BYTES.min(left + 1) as usize];
        while self.length < end {
            let wanted = (end - self.length).min(buffer.len() as u64) as usize;
            let count = match file.read_at(&mut buffer[..wanted], self.length) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                count => count.cannot("read", path)?,
            };
            self.state.update(&buffer[..count]);
            self.length += count as u64;
            if count == 0 || !goes_on(count as u64)? {
                break;
            }
        }
        Ok(())
    }

    /// The file's digest, and the number of bytes that went into it.
    pub(crate) fn finish(mut self, path: &Path, meter: &Meter) -> Result<(Digest, u64)> {
        let file = File::open(path).cannot("open", path)?;
        meter.advance(self.length)?;
        self.read_up_to((&file, path), u64::MAX, |count| meter.advance(count).map(|()| true))?;
        Ok((Digest(self.state.finalize().into()), self.length))
    }
}

pub(crate) fn hash_file(path: &Path, meter: &Meter) -> Result<(Digest, u64)> {
    Hashing::default().finish(path, meter)
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Digest({self})")
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| Error::BadDigest { text: text.into() })
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}
