//! A shared mapping, for changing a file without changing its timestamps.
#![expect(unsafe_code, reason = "there is no safe interface to mmap")]

use std::fs::File;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub(crate) struct Mapping {
    address: usize,
    len: usize,
}

impl Mapping {
    pub(crate) fn of(file: &File) -> Self {
        let len = file.metadata().unwrap().len() as usize;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let address = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) };
        Self { address: address.unwrap() as usize, len }
    }

    pub(crate) fn store(&self, offset: usize, value: u64) {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.len);
        // SAFETY: the word is aligned, inside the mapping, and only ever accessed atomically.
        let word = unsafe { AtomicU64::from_ptr((self.address + offset) as *mut u64) };
        word.store(value.to_le(), Ordering::SeqCst);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference into it outlives `store`.
        unsafe { munmap(self.address as *mut _, self.len) }.unwrap();
    }
}
