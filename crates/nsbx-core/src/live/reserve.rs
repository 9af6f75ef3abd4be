//! The free space that is kept for live, which a full disk can leave with a torn store.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{
    Error, Event, IoContext, Lock, Observer, Reason, Reporter, Result, StateRoot, files, paths,
    token, wait,
};

const MIB: u64 = 1 << 20;

/// Even an empty store gets this much, since it takes a moment to stop a writer.
const LEAST_RESERVE: u64 = 64 * MIB;

/// Work must be expected to leave this much more than the reserve, for records and logs.
pub(crate) const MARGIN: u64 = 16 * MIB;

/// A filesystem with fewer free inodes than this, or than a tenth of all, counts as full.
const LEAST_INODES: u64 = 1000;

const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

/// The start of a claim's lock name, which goes on with its bytes and a random part.
const CLAIM: &str = ".claim-";

/// Keeps nsbx from filling a disk. On each filesystem it leaves 64 MiB free, and room for live to
/// rewrite its store, though at most a tenth of the filesystem for that.
///
/// This holds on every filesystem, because volumes that look separate may share one pool.
#[derive(Clone)]
pub struct Reserve {
    root: StateRoot,
    store: Utf8PathBuf,
    /// Measuring a store is slow, so it is done only if space may be short.
    store_bytes: Arc<OnceLock<u64>>,
    /// What was free beside the store when that was first looked at.
    first_free: Arc<OnceLock<u64>>,
}

impl Reserve {
    pub(crate) fn new(root: &StateRoot, store: &Utf8Path) -> Self {
        Self {
            root: root.clone(),
            store: store.to_owned(),
            store_bytes: Arc::default(),
            first_free: Arc::default(),
        }
    }

    /// Refuses unless `bytes` can be written in `dir`, which need not exist. The refusal says that
    /// `purpose` needs them.
    pub fn require(&self, dir: &Utf8Path, bytes: u64, purpose: &str) -> Result<()> {
        let (wanted, dir) = (bytes.saturating_add(MARGIN), paths::nearest_existing(dir));
        let (free, kept) = self.free_and_kept(dir, wanted)?;
        if free.saturating_sub(kept) >= wanted {
            return Ok(());
        }
        let (free, wanted, kept) = (free / MIB, wanted.div_ceil(MIB), kept.div_ceil(MIB));
        Err(refusal(format!(
            "{dir} has {free} MiB free, but {purpose} needs {wanted}, and {kept} are kept for live"
        )))
    }

    /// Runs `work`, which writes in `dir`. Its reporter cancels it if the reserve is reached, and the
    /// error is then a refusal.
    pub fn guard<T>(&self, dir: &Utf8Path, work: impl FnOnce(&Reporter) -> Result<T>) -> Result<T> {
        let (reserve, dir) = (self.clone(), paths::nearest_existing(dir).to_owned());
        let guard = Arc::new(Guard {
            reserve,
            dir,
            was_reached: AtomicBool::new(false),
            last_look: Mutex::new(None),
        });
        match work(&Reporter::new(guard.clone())) {
            // Work that is cancelled frees its space, so the present figure may look ample.
            Err(_) if guard.is_reached() => Err(reached(&guard.dir, "the work was stopped")),
            outcome => outcome,
        }
    }

    /// As [`Self::guard`], for work in the state root that writes `bytes`. Other commands leave it
    /// that room. If it fits only without what they have claimed, it waits for them.
    pub(crate) fn claim<T>(
        &self,
        bytes: u64,
        work: impl FnOnce(&Reporter) -> Result<T>,
    ) -> Result<T> {
        let root = &self.root;
        let _claim = wait::until(Duration::MAX, || {
            root.reporter().proceed()?;
            let _turn = root.lock(".claims", "the disk")?;
            self.require(root.path(), bytes, "a copy of the store")?;
            match self.has_room(root.path(), bytes + self.claimed()? + MARGIN)? {
                true => root.try_lock(&format!("{CLAIM}{bytes}-{}", token::random_hex()?)),
                false => Ok(None),
            }
        })?;
        self.guard(root.path(), work)
    }

    /// A claim lasts as long as its lock is held, so a command that is killed leaves none.
    fn claimed(&self) -> Result<u64> {
        let mut total = 0;
        for path in files::entries(&self.root.locks())? {
            let name = path.file_name().and_then(|name| name.strip_prefix(CLAIM));
            let bytes = name.and_then(|name| name.split('-').next()?.parse::<u64>().ok());
            if let Some(bytes) = bytes
                && Lock::try_take(&path)?.is_none()
            {
                total += bytes;
            }
        }
        Ok(total)
    }

    /// How many bytes a program in `dir` can write before a reserve is reached, counted up to `most`.
    ///
    /// It may also write on live's disk. If that is another, it may always have been short of the
    /// reserve, so there it can take half of what was free.
    pub(crate) fn room(&self, dir: &Utf8Path, most: u64) -> Result<u64> {
        let (free, kept) = self.free_and_kept(dir, most)?;
        let mut room = free.saturating_sub(kept);
        let device = |path: &Utf8Path| path.metadata().map(|found| found.dev()).ok();
        if device(&self.store).is_some_and(|lives| Some(lives) != device(dir)) {
            let (free, kept) = self.free_and_kept(&self.store, most)?;
            let first = *self.first_free.get_or_init(|| free);
            let least = if free >= first { MARGIN } else { 0 };
            room = room.min(free.saturating_sub(kept.min(first / 2)).max(least));
        }
        Ok(room.min(most))
    }

    /// Whether `bytes` fit in `dir` beside the reserve.
    pub(crate) fn has_room(&self, dir: &Utf8Path, bytes: u64) -> Result<bool> {
        let (free, kept) = self.free_and_kept(paths::nearest_existing(dir), bytes)?;
        Ok(free.saturating_sub(kept) >= bytes)
    }

    /// The second figure may be too high if `wanted` bytes fit even so.
    fn free_and_kept(&self, dir: &Utf8Path, wanted: u64) -> Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(dir.as_std_path()).at("find the free space in", dir)?;
        let [free, size] = [disk.f_bavail, disk.f_blocks].map(|n| n.saturating_mul(disk.f_frsize));
        let free = if disk.f_favail < LEAST_INODES.min(disk.f_files / 10) { 0 } else { free };
        let kept = match self.root.settings().disk_reserve_mb {
            Some(chosen) => chosen.saturating_mul(MIB),
            None if free.saturating_sub(LEAST_RESERVE + size / 10) >= wanted => {
                LEAST_RESERVE + size / 10
            }
            None => LEAST_RESERVE + self.store_bytes().min(size / 10),
        };
        Ok((free, kept))
    }

    fn store_bytes(&self) -> u64 {
        let measure = || nsbx_snapshot::disk_use(&paths::resolve(&self.store)).unwrap_or(u64::MAX);
        *self.store_bytes.get_or_init(measure)
    }

    pub(crate) fn store(&self) -> &Utf8Path {
        &self.store
    }
}

/// The refusal for when the free space in `dir` fell to the reserve, with what was done about it.
pub(crate) fn reached(dir: &Utf8Path, consequence: &str) -> Error {
    refusal(format!(
        "the disk of {dir}, or live's, is down to the space that is kept for live, so {consequence}"
    ))
}

fn refusal(message: String) -> Error {
    Error::refusal(
        message,
        "free some space or inodes (`nsbx list` shows what each sandbox uses), or use a larger disk; \
         NSBX_DISK_RESERVE_MB sets what is kept",
    ).because(Reason::DiskSpace)
}

struct Guard {
    reserve: Reserve,
    dir: Utf8PathBuf,
    was_reached: AtomicBool,
    last_look: Mutex<Option<Instant>>,
}

impl Guard {
    fn is_reached(&self) -> bool {
        let is_full = self.reserve.room(&self.dir, 1).is_ok_and(|room| room == 0);
        self.was_reached.fetch_or(is_full, Relaxed) || is_full
    }
}

impl Observer for Guard {
    fn event(&self, event: &Event<'_>) {
        self.reserve.root.reporter().send(event);
    }

    fn cancelled(&self) -> bool {
        // This is asked for each file, and a look at the disk can cost more than the file does.
        let is_due = self.last_look.try_lock().is_ok_and(|mut last| {
            let is_due = last.is_none_or(|last| last.elapsed() >= BETWEEN_LOOKS);
            *last = if is_due { Some(Instant::now()) } else { *last };
            is_due
        });
        self.reserve.root.reporter().is_cancelled()
            || self.was_reached.load(Relaxed)
            || (is_due && self.is_reached())
    }
}
