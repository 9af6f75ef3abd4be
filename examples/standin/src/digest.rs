//! One digest over files and folders.

use std::fs::File;
use std::io::{self, Read};

use camino::Utf8Path;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Covers the bytes of every file at or under `roots`, and its name within its root.
pub(crate) fn digest_files(roots: &[&Utf8Path]) -> String {
    let mut hasher = Sha256::new();
    for root in roots {
        add_tree(&mut hasher, root).unwrap_or_else(|error| panic!("cannot read {root}: {error}"));
    }
    hex::encode(hasher.finalize())
}

fn add_tree(hasher: &mut Sha256, root: &Utf8Path) -> io::Result<()> {
    let mut chunk = vec![0; 1 << 16];
    for entry in WalkDir::new(root).sort_by_file_name() {
        let entry = entry?;
        let name = entry.path().strip_prefix(root).unwrap_or(entry.path());
        hasher.update(name.as_os_str().as_encoded_bytes());
        hasher.update([0]);
        if entry.file_type().is_file() {
            let mut file = File::open(entry.path())?;
            hasher.update(file.metadata()?.len().to_le_bytes());
            while let length @ 1.. = file.read(&mut chunk)? {
                hasher.update(&chunk[..length]);
            }
        }
    }
    Ok(())
}
