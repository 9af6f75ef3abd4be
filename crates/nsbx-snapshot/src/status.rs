//! What `stat` says about a file, and giving a copy the same attributes.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FileType, Timespec, Timestamps, UTIME_OMIT};

use crate::error::{IoContext, Result, unless_gone};

/// Two changes this close may get the same timestamp: twice the slowest kernel clock tick.
pub(crate) const TICK: Duration = Duration::from_millis(20);
/// The same, for filesystems that round timestamps to one or two seconds.
pub(crate) const COARSE_TICK: Duration = Duration::from_millis(2020);

const PERMISSION_BITS: u32 = 0o7777;
const READ_AND_WRITE_BITS: u32 = 0o666;
pub(crate) const PRIVATE_FOLDER: u32 = 0o700;
pub(crate) const BYTES_PER_BLOCK: u64 = 512;

static IS_ROOT: LazyLock<bool> = LazyLock::new(|| rustix::process::geteuid().is_root());

/// The attributes that change when a file is written, replaced or renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) device: u64,
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) mode: u32,
    pub(crate) owner: u32,
    pub(crate) group: u32,
    /// Seconds and nanoseconds.
    pub(crate) mtime: (i64, i64),
    pub(crate) ctime: (i64, i64),
}

impl From<&Metadata> for Status {
    fn from(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            mode: metadata.mode(),
            owner: metadata.uid(),
            group: metadata.gid(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Status {
    /// The status of the path itself, not of what it links to; `None` if it is gone.
    pub(crate) fn at(path: &Path) -> Result<Option<Self>> {
        let metadata = unless_gone(fs::symlink_metadata(path)).cannot("inspect", path)?;
        Ok(metadata.as_ref().map(Self::from))
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Whether both describe one file with the same permissions, whatever its content.
    pub(crate) fn same_file(&self, other: &Self) -> bool {
        let identity = |s: &Self| (s.device, s.inode, s.mode, s.owner, s.group);
        identity(self) == identity(other)
    }

    /// Whether it has the size and the attributes that a copy of `source` is given.
    pub(crate) fn is_copy_of(&self, source: &Self) -> bool {
        let kept =
            |it: &Self| (it.size, it.mode, it.mtime, IS_ROOT.then_some((it.owner, it.group)));
        kept(self) == kept(source)
    }

    /// The same folder, open to its owner alone.
    pub(crate) fn made_private(self) -> Self {
        Self { mode: self.mode & !PERMISSION_BITS | PRIVATE_FOLDER, ..self }
    }

    /// The mode without the execute bits, so that nobody runs a partial copy.
    pub(crate) fn mode_while_copying(&self) -> u32 {
        self.mode & READ_AND_WRITE_BITS
    }

    /// How long before `now` the file last changed, or zero if its timestamp is in the future.
    pub(crate) fn age(&self, now: SystemTime) -> Duration {
        let changed = Duration::new(self.ctime.0.max(0) as u64, self.ctime.1 as u32);
        now.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(changed)
    }

    /// Whether any change after `now` is sure to get a different timestamp.
    pub(crate) fn tick_is_over(&self, now: SystemTime) -> bool {
        self.age(now) >= if self.ctime.1 == 0 { COARSE_TICK } else { TICK }
    }

    /// Gives an open file or folder this mode and mtime and, for root, this owner.
    pub(crate) fn apply(&self, file: &File, path: &Path) -> Result<()> {
        // Reading attributes is much cheaper than setting them, and a new file's are often right.
        let now = Self::from(&file.metadata().cannot("inspect", path)?);
        let is_owned = (now.owner, now.group) == (self.owner, self.group);
        // The owner comes first because changing it clears the set-id bits.
        if !is_owned {
            keep_owner(|| fchown(file, Some(self.owner), Some(self.group)), path)?;
        }
        if !is_owned || now.mode != self.mode {
            let permissions = Permissions::from_mode(self.mode & PERMISSION_BITS);
            file.set_permissions(permissions).cannot("set the mode of", path)?;
        }
        rustix::fs::futimens(file, &self.timestamps()).cannot("set the time of", path)
    }

    pub(crate) fn apply_to_folder(&self, path: &Path) -> Result<()> {
        self.apply(&File::open(path).cannot("open", path)?, path)
    }

    /// Makes a symbolic link with this mtime and, for root, this owner.
    pub(crate) fn make_link(&self, target: &Path, path: &Path) -> Result<()> {
        std::os::unix::fs::symlink(target, path).cannot("create", path)?;
        keep_owner(|| lchown(path, Some(self.owner), Some(self.group)), path)?;
        rustix::fs::utimensat(CWD, path, &self.timestamps(), AtFlags::SYMLINK_NOFOLLOW)
            .cannot("set the time of", path)
    }

    fn timestamps(&self) -> Timestamps {
        Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: self.mtime.0, tv_nsec: self.mtime.1 },
        }
    }
}

/// How long ago the most recently changed of `files` changed; `Duration::MAX` if there are none.
pub(crate) fn time_since_last_change<'a>(files: impl Iterator<Item = &'a Status>) -> Duration {
    let now = SystemTime::now();
    files.map(|file| file.age(now)).min().unwrap_or(Duration::MAX)
}

fn keep_owner(chown: impl FnOnce() -> io::Result<()>, path: &Path) -> Result<()> {
    if *IS_ROOT { chown().cannot("set the owner of", path) } else { Ok(()) }
}
