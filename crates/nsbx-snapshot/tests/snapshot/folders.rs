//! Swapping, removing, syncing and measuring folders, and cloning single files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread;

use nsbx_snapshot::{
    Error, Method, can_reflink, clone_file, clone_tree, disk_use, exchange, free_space,
    remove_tree, stamp, sync_tree,
};

use crate::scratch::{MIB, Scratch};

#[test]
fn exchange_swaps_two_folders_or_names_the_missing_one() {
    let scratch = Scratch::new();
    scratch.write("file", "x");
    let error = exchange(&scratch.source, &scratch.dest).unwrap_err();
    assert!(matches!(error, Error::Io { path, .. } if path == scratch.dest));

    fs::create_dir(&scratch.dest).unwrap();
    exchange(&scratch.source, &scratch.dest).unwrap();
    assert_eq!(scratch.copied("file"), b"x");
    assert_eq!(scratch.source.read_dir().unwrap().count(), 0);
}

#[test]
fn removal_opens_locked_folders_and_follows_no_link() {
    let scratch = Scratch::new();
    scratch.write("precious", "x");
    fs::set_permissions(&scratch.source, Permissions::from_mode(0o500)).unwrap();
    fs::create_dir_all(scratch.dest.join("locked/inner")).unwrap();
    symlink(&scratch.source, scratch.dest.join("locked/link")).unwrap();
    symlink(&scratch.source, scratch.root.join("link")).unwrap();
    fs::set_permissions(scratch.dest.join("locked"), Permissions::from_mode(0o000)).unwrap();

    for path in [&scratch.dest, &scratch.dest, &scratch.root.join("link")] {
        remove_tree(path).unwrap();
        assert!(!path.exists());
    }
    assert!(scratch.source.join("precious").exists());
    assert_eq!(scratch.source.metadata().unwrap().permissions().mode() & 0o777, 0o500);
}

#[test]
fn removal_and_measuring_tolerate_another_removal() {
    let scratch = Scratch::new();
    (0..600).for_each(|index| scratch.write(&format!("{}/{index}", index % 30), "x"));
    thread::scope(|scope| {
        scope.spawn(|| remove_tree(&scratch.source).unwrap());
        scope.spawn(|| remove_tree(&scratch.source).unwrap());
        disk_use(&scratch.source).unwrap();
    });
    assert_eq!(disk_use(&scratch.source).unwrap(), 0);
    assert!(!scratch.source.exists());
}

#[test]
fn disk_use_counts_blocks_once_and_holes_never() {
    let scratch = Scratch::new();
    let mut noise = vec![0; MIB];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    scratch.write("data", noise);
    fs::hard_link(scratch.source.join("data"), scratch.source.join("again")).unwrap();
    scratch.write("hole", "");
    scratch.open("hole").set_len(64 * MIB as u64).unwrap();
    scratch.link("dangling", "nowhere");
    sync_tree(&scratch.source).unwrap();

    assert!((MIB..2 * MIB).contains(&(disk_use(&scratch.source).unwrap() as usize)));
    assert!(free_space(&scratch.source).unwrap() > 0);
    assert!(sync_tree(&scratch.dest).is_err() && free_space(&scratch.dest).is_err());
}

#[test]
fn a_cloned_file_keeps_its_mode_and_is_independent() {
    let scratch = Scratch::new();
    scratch.write("binary", "old");
    scratch.link("current", "binary");
    fs::set_permissions(scratch.source.join("binary"), Permissions::from_mode(0o751)).unwrap();
    clone_file(&scratch.source.join("current"), &scratch.dest).unwrap();
    scratch.write("binary", "new");

    assert_eq!(fs::read(&scratch.dest).unwrap(), b"old");
    assert_eq!(scratch.dest.metadata().unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn the_reflink_probe_predicts_the_method_and_leaves_no_trace() {
    let scratch = Scratch::new();
    scratch.write("sub/file", "x");
    let before = stamp(&scratch.source).unwrap();
    let reflinks = can_reflink(&scratch.source, &scratch.root);

    assert_eq!(can_reflink(&scratch.source.join("sub/file"), &scratch.root), reflinks);
    assert!(!can_reflink(&scratch.source, &scratch.source.join("sub")));
    assert_eq!(stamp(&scratch.source).unwrap(), before);
    assert_eq!(scratch.root.read_dir().unwrap().count(), 1);
    let expected = if reflinks { Method::Reflink } else { Method::Copy };
    assert_eq!(scratch.capture().method(), expected);
    assert_eq!(clone_tree(&scratch.dest, &scratch.root.join("clone"), &()).unwrap(), expected);
    assert_eq!(serde_json::to_value(expected).unwrap(), expected.to_string());
}
