//! No link in a copy leads out of it.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::scratch::Scratch;

fn text(scratch: &Scratch, link: &str) -> PathBuf {
    fs::read_link(scratch.dest.join(link)).unwrap()
}

#[test]
fn relative_links_that_stay_inside_are_kept() {
    let scratch = Scratch::new();
    scratch.write("sub/file", "x");
    let links =
        [("a", "sub/file"), ("sub/b", "../a"), ("sub/top", ".."), ("c", "none"), ("d", "d")];
    links.iter().for_each(|(link, target)| scratch.link(link, target));
    let copy = scratch.capture();
    for (link, target) in links {
        assert_eq!(text(&scratch, link), Path::new(target));
    }
    assert!(copy.left_out().is_empty() && copy.outside_targets().is_empty());
}

#[test]
fn links_back_into_the_source_point_into_the_copy() {
    let scratch = Scratch::new();
    scratch.write("sub/file", "x");
    symlink(&scratch.source, scratch.root.join("alias")).unwrap();
    scratch.link("sub/absolute", scratch.source.join("sub/file"));
    scratch.link("sub/top", &scratch.source);
    scratch.link("itself", &scratch.source);
    scratch.link("out-and-in", "../source/sub/file");
    scratch.link("through-a-link", "sub/top/../source/sub");
    scratch.link("by-alias", scratch.root.join("alias/sub/file"));
    scratch.link("not-yet", scratch.source.join("later"));
    scratch.capture();
    for (link, target) in [
        ("sub/absolute", "file"),
        ("sub/top", ".."),
        ("itself", "."),
        ("out-and-in", "sub/file"),
        ("through-a-link", "sub"),
        ("by-alias", "sub/file"),
        ("not-yet", "later"),
    ] {
        assert_eq!(text(&scratch, link), Path::new(target), "{link}");
    }
}

#[test]
fn outward_links_become_copies_and_follow_their_targets() {
    let scratch = Scratch::new();
    let (file, folder) = (scratch.root.join("file"), scratch.root.join("folder"));
    fs::write(&file, "one").unwrap();
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("inner"), "two").unwrap();
    symlink(&folder, folder.join("cycle")).unwrap();
    symlink(&scratch.source, folder.join("back")).unwrap();
    scratch.link("config", "../file");
    scratch.link("data", &folder);

    let mut copy = scratch.capture();

    assert_eq!(copy.outside_targets(), [file.clone(), folder]);
    assert!(!scratch.dest.join("config").is_symlink() && !scratch.dest.join("data").is_symlink());
    assert_eq!(scratch.copied("data/inner"), b"two");
    assert_eq!(text(&scratch, "data/cycle"), Path::new("."));
    assert_eq!(text(&scratch, "data/back"), Path::new(".."));
    fs::write(&file, "new").unwrap();
    copy.refresh(&()).unwrap();
    assert_eq!(scratch.copied("config"), b"new");
}

#[test]
fn outward_links_with_nothing_to_copy_are_left_out() {
    let mut scratch = Scratch::new();
    fs::create_dir(scratch.root.join("copies")).unwrap();
    scratch.dest = scratch.root.join("copies/dest");
    symlink("loop", scratch.root.join("loop")).unwrap();
    let links = [
        ("above-dest", "../copies"),
        ("above-source", ".."),
        ("dangling", "../missing"),
        ("dest", "../copies/dest"),
        ("device", "/dev/null"),
        ("loop", "../loop"),
    ];
    links.iter().for_each(|(link, target)| scratch.link(link, target));

    let copy = scratch.capture();

    assert_eq!(copy.left_out(), links.map(|(link, _)| PathBuf::from(link)));
    assert!(copy.outside_targets().is_empty());
    assert_eq!(scratch.dest.read_dir().unwrap().count(), 0);
}

#[test]
fn hard_links_become_separate_files() {
    let scratch = Scratch::new();
    scratch.write("a", "x");
    fs::hard_link(scratch.source.join("a"), scratch.source.join("b")).unwrap();
    scratch.capture();
    assert_eq!(["a", "b"].map(|name| scratch.dest.join(name).metadata().unwrap().nlink()), [1, 1]);
}
