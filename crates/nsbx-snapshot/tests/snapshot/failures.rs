//! Captures that cannot succeed say why and leave nothing behind.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nsbx_snapshot::{Error, Inventory, Patterns, Progress, Rules, capture, clone_file, clone_tree};

use crate::scratch::{MIB, Scratch, on_progress, patterns, rules};

/// Cancels once any work has been reported.
#[derive(Default)]
struct CancelOnProgress(AtomicU64);

impl Progress for CancelOnProgress {
    fn advanced(&self, done_bytes: u64, _: u64) {
        self.0.store(done_bytes, SeqCst);
    }

    fn cancelled(&self) -> bool {
        self.0.load(SeqCst) > 0
    }
}

#[test]
fn a_file_that_never_settles_is_named() {
    let scratch = Scratch::new();
    scratch.write("quiet", "still");
    scratch.write("deep/busy", [0; 8]);
    let busy = scratch.open("deep/busy");
    let rewrite = on_progress(|count| busy.write_all_at(&count.to_le_bytes(), 0).unwrap());
    let rules = Rules::new(Patterns::default(), Patterns::default(), Duration::from_millis(100));

    let error = capture(&scratch.source, &scratch.dest, &rules, &rewrite).unwrap_err();

    assert_eq!(error.to_string(), "no consistent copy within 100ms: deep/busy kept changing");
    assert!(
        matches!(error, Error::NeverSettled { files, .. } if files == [Path::new("deep/busy")])
    );
    assert!(!scratch.dest.exists());
}

#[test]
fn a_change_at_any_step_is_either_wholly_in_or_wholly_out() {
    for step in 1..12 {
        let scratch = Scratch::new();
        for name in ["a", "b", "c.wal", "old"] {
            scratch.write(name, "before");
        }
        let before = Inventory::of(&scratch.source, &()).unwrap();
        let change = on_progress(|count| {
            if count == step {
                // The same length and, where the clock is coarse, the same timestamps.
                for name in ["a", "b", "c.wal"] {
                    scratch.open(name).write_all_at(b"after!", 0).unwrap();
                }
                fs::rename(scratch.source.join("old"), scratch.source.join("new")).unwrap();
            }
        });
        capture(&scratch.source, &scratch.dest, &rules(), &change).unwrap();
        let copy = Inventory::of(&scratch.dest, &()).unwrap();
        assert!(copy == before || copy == Inventory::of(&scratch.source, &()).unwrap(), "{step}");
    }
}

#[test]
fn a_quiet_store_needs_no_time_limit() {
    let scratch = Scratch::new();
    scratch.write("store", "content");
    let rules = Rules::new(patterns(&[]), patterns(&[]), Duration::ZERO);
    assert_eq!(capture(&scratch.source, &scratch.dest, &rules, &()).unwrap().bytes(), 7);
}

#[test]
fn cancelling_stops_early_and_removes_the_copy() {
    let scratch = Scratch::new();
    (0..100).for_each(|index| scratch.write(&format!("{index}"), [1; 1000]));
    let (source, dest) = (&scratch.source, &scratch.dest);
    type Operation<'a> = &'a dyn Fn(&CancelOnProgress) -> Option<Error>;
    let operations: [Operation; 3] = [
        &|progress| capture(source, dest, &rules(), progress).err(),
        &|progress| clone_tree(source, dest, progress).err(),
        &|progress| Inventory::of(source, progress).err(),
    ];
    for operation in operations {
        let progress = CancelOnProgress::default();
        assert!(matches!(operation(&progress), Some(Error::Cancelled)));
        assert!(progress.0.load(SeqCst) < 50_000);
        assert!(!dest.exists());
    }
}

#[test]
fn a_cancelled_refresh_can_be_repeated() {
    let scratch = Scratch::new();
    scratch.write("changed", vec![1; MIB]);
    scratch.write("removed", "1");
    let mut copy = scratch.capture();
    scratch.write("changed", vec![2; MIB]);
    scratch.write("added", vec![3; 2 * MIB]);
    fs::remove_file(scratch.source.join("removed")).unwrap();

    assert!(matches!(copy.refresh(&CancelOnProgress::default()), Err(Error::Cancelled)));
    assert_eq!(copy.refresh(&()).unwrap().files, 3);
    let inventory = |dir| Inventory::of(dir, &()).unwrap();
    assert_eq!(inventory(&scratch.dest), inventory(&scratch.source));
}

#[test]
fn progress_only_rises_and_ends_complete() {
    struct Reports(Mutex<Vec<(u64, u64)>>);
    impl Progress for Reports {
        fn advanced(&self, done_bytes: u64, total_bytes: u64) {
            self.0.lock().unwrap().push((done_bytes, total_bytes));
        }
    }
    let scratch = Scratch::new();
    (0..4).for_each(|index| scratch.write(&format!("{index}"), vec![1; MIB]));
    let reports = Reports(Mutex::default());
    capture(&scratch.source, &scratch.dest, &rules(), &reports).unwrap();

    let reports = reports.0.into_inner().unwrap();
    assert!(reports.is_sorted() && reports.iter().all(|(done, total)| done <= total));
    let (done, total) = reports[reports.len() - 1];
    assert!(done == total && done >= 4 * MIB as u64);
}

#[test]
fn an_existing_destination_is_left_as_it_was() {
    let scratch = Scratch::new();
    scratch.write("file", "new");
    fs::create_dir(&scratch.dest).unwrap();
    fs::write(scratch.dest.join("file"), "precious").unwrap();
    for error in [
        capture(&scratch.source, &scratch.dest, &rules(), &()).unwrap_err(),
        clone_tree(&scratch.source, &scratch.dest, &()).unwrap_err(),
        clone_file(&scratch.source.join("file"), &scratch.dest.join("file")).unwrap_err(),
    ] {
        assert!(
            matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::AlreadyExists)
        );
    }
    assert_eq!(scratch.copied("file"), b"precious");
}

#[test]
fn a_destination_inside_the_source_is_refused_even_through_a_link() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(&scratch.source, scratch.root.join("alias")).unwrap();
    let error = capture(&scratch.source, &scratch.root.join("alias/copy"), &rules(), &());
    assert!(matches!(error, Err(Error::DestInsideSource { .. })));
    assert_eq!(scratch.source.read_dir().unwrap().count(), 0);
}

#[test]
fn a_source_that_is_missing_or_not_a_folder_is_named() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    for source in ["missing", "file"].map(|name| scratch.source.join(name)) {
        let error = capture(&source, &scratch.dest, &rules(), &()).unwrap_err();
        assert!(matches!(error, Error::Io { path, .. } if path == source));
        assert!(!scratch.dest.exists());
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, to mount a small filesystem"]
fn a_full_disk_names_the_file() {
    let scratch = Scratch::new();
    scratch.write("store", vec![1; 4 * MIB]);
    let small = scratch.root.join("small");
    fs::create_dir(&small).unwrap();
    let run = |program, arguments: &[&str]| {
        assert!(std::process::Command::new(program).args(arguments).status().unwrap().success());
    };
    run("mount", &["-t", "tmpfs", "-o", "size=1m", "tmpfs", small.as_str()]);
    let result = capture(&scratch.source, &small.join("copy"), &rules(), &());
    let left_behind = small.join("copy").exists();
    run("umount", &[small.as_str()]);

    let Err(Error::Io { path, source, .. }) = result else { panic!("{result:?}") };
    assert_eq!((path, source.kind()), (small.join("copy/store").into(), ErrorKind::StorageFull));
    assert!(!left_behind);
}

#[test]
#[cfg_attr(target_os = "linux", ignore = "needs root, to lock a file")]
fn a_copy_has_no_lock_or_attribute_of_its_source_and_goes_even_if_it_is_locked() {
    let set_lock = |path: &camino::Utf8Path, is_locked: bool| {
        let (program, flags) = match cfg!(target_os = "macos") {
            true => ("chflags", ["nouchg", "uchg"]),
            false => ("chattr", ["-i", "+i"]),
        };
        let mut command = std::process::Command::new(program);
        assert!(command.arg(flags[usize::from(is_locked)]).arg(path).status().unwrap().success());
    };
    let scratch = Scratch::new();
    scratch.write("store", "content");
    let (source, copy) = (scratch.source.join("store"), scratch.dest.join("store"));
    rustix::fs::setxattr(source.as_str(), "user.note", b"x", rustix::fs::XattrFlags::empty())
        .unwrap();
    set_lock(&source, true);
    let copied = capture(&scratch.source, &scratch.dest, &rules(), &());
    set_lock(&source, false);
    copied.unwrap();
    assert!(rustix::fs::getxattr(copy.as_str(), "user.note", &mut [0; 8]).is_err());
    fs::write(&copy, "changed").unwrap();

    [&copy, &scratch.dest].into_iter().for_each(|path| set_lock(path, true));
    nsbx_snapshot::remove_tree(&scratch.dest).unwrap();
    assert!(!scratch.dest.exists());
}
