//! A used copy is made exact again, whatever was done to it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use camino::Utf8Path;
use nsbx_snapshot::{Inventory, clone_tree, clone_tree_over};
use rustix::fs::XattrFlags;

use crate::scratch::{MIB, Scratch};

const FILES: [&str; 4] = ["a", "folder/b", "folder/inner/c", "large"];

/// Returns when the copy was made, which is long enough after its files for that to be told.
fn copied(scratch: &Scratch) -> SystemTime {
    FILES[..3].iter().for_each(|name| scratch.write(name, name));
    scratch.write("large", vec![1; MIB]);
    scratch.link("link", "a");
    clone_tree(&scratch.source, &scratch.dest, &()).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    SystemTime::now()
}

fn attributes(dir: &Utf8Path) -> Vec<(std::path::PathBuf, u32, i64, u64)> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().map(Result::unwrap);
    let row = |entry: walkdir::DirEntry| {
        let found = entry.path().symlink_metadata().unwrap();
        (
            entry.path().strip_prefix(dir).unwrap().into(),
            found.mode(),
            found.mtime_nsec(),
            found.nlink(),
        )
    };
    entries.map(row).collect()
}

#[test]
fn any_change_is_taken_back_and_nothing_outside_is_touched() {
    type Change = fn(&Utf8Path, &Utf8Path);
    let changes: [Change; 9] = [
        |file, _| fs::write(file, "longer than it was").unwrap(),
        |file, _| fs::remove_file(file).unwrap(),
        |file, _| fs::write(file.with_extension("new"), "").unwrap(),
        |file, _| fs::set_permissions(file, Permissions::from_mode(0o400)).unwrap(),
        |file, outside| fs::hard_link(file, outside.join("second name")).unwrap(),
        |file, _| {
            fs::remove_file(file).unwrap();
            fs::create_dir_all(file.join("deeper")).unwrap();
        },
        |file, outside| {
            fs::remove_file(file).unwrap();
            symlink(outside.join("b"), file).unwrap();
        },
        |file, _| {
            fs::set_permissions(file.parent().unwrap(), Permissions::from_mode(0o500)).unwrap()
        },
        |file, outside| {
            if file.ends_with("b") {
                fs::remove_dir_all(file.parent().unwrap()).unwrap();
                symlink(outside, file.parent().unwrap()).unwrap();
            }
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        for name in FILES {
            let scratch = Scratch::new();
            let (made, outside) = (copied(&scratch), scratch.root.join("outside"));
            fs::create_dir(&outside).unwrap();
            fs::write(outside.join("b"), "precious").unwrap();
            change(&scratch.dest.join(name), &outside);

            clone_tree_over(&scratch.source, &scratch.dest, made, &()).unwrap();
            let [source, dest] = [&scratch.source, &scratch.dest];
            assert_eq!(attributes(dest), attributes(source), "{number} {name}");
            assert!(Inventory::of(dest, &()).unwrap() == Inventory::of(source, &()).unwrap());
            assert_eq!(fs::read(outside.join("b")).unwrap(), b"precious");
        }
    }
}

#[test]
fn an_untouched_file_stays_unless_the_sources_bytes_differ() {
    let scratch = Scratch::new();
    let made = copied(&scratch);
    let changed_at = |name| scratch.dest.join(name).metadata().unwrap().ctime_nsec();
    let (before, modified) =
        (changed_at("folder/b"), scratch.open("a").metadata().unwrap().modified());
    scratch.write("a", "A");
    File::open(scratch.source.join("a")).unwrap().set_modified(modified.unwrap()).unwrap();
    clone_tree_over(&scratch.source, &scratch.dest, made, &()).unwrap();
    assert_eq!((changed_at("folder/b"), scratch.copied("a")), (before, b"A".to_vec()));
}

#[test]
fn no_extended_attribute_passes_from_one_user_of_a_copy_to_the_next() {
    let scratch = Scratch::new();
    let made = copied(&scratch);
    let mark = |name| {
        let path = scratch.dest.join(name);
        rustix::fs::setxattr(path.as_str(), "user.state", b"x", XattrFlags::empty()).unwrap();
        clone_tree_over(&scratch.source, &scratch.dest, made, &())
            .map(|()| rustix::fs::getxattr(path.as_str(), "user.state", &mut [0; 1]).is_ok())
    };
    assert!(!mark("a").unwrap());
    assert!(mark("folder").is_err());
}

#[test]
fn a_link_in_place_of_the_copy_is_not_followed() {
    let scratch = Scratch::new();
    scratch.write("a", "a");
    let outside = scratch.root.join("outside");
    fs::create_dir_all(outside.join("precious")).unwrap();
    symlink(&outside, &scratch.dest).unwrap();
    assert!(clone_tree_over(&scratch.source, &scratch.dest, SystemTime::now(), &()).is_err());
    assert!(outside.join("precious").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_with_a_flag_that_new_files_would_inherit_is_not_reused() {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    let scratch = Scratch::new();
    let made = copied(&scratch);
    let folder = File::open(scratch.dest.join("folder")).unwrap();
    ioctl_setflags(&folder, ioctl_getflags(&folder).unwrap() | IFlags::NODUMP).unwrap();
    assert!(clone_tree_over(&scratch.source, &scratch.dest, made, &()).is_err());
}
