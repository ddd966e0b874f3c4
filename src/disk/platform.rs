//! The calls that only Linux has, each with a portable fallback, and the limits of the process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[cfg(target_os = "linux")]
pub(super) use linux::{allocate, forget_cached, is_open_only_here, read_cached_at, send_file, write_back};
#[cfg(not(target_os = "linux"))]
pub(super) use portable::{allocate, forget_cached, is_open_only_here, read_cached_at, send_file, write_back};

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::ops::Range;
    use std::os::fd::{AsRawFd, BorrowedFd};

    use rustix::fs::{Advice, FallocateFlags};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let wanted = buffer.len();
        match preadv2(file, &mut [IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == wanted => Ok(()),
            // Some filesystems cannot tell, among them tmpfs, which never waits.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => super::portable::read_cached_at(file, buffer, position),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
        match rustix::fs::fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => super::portable::allocate(file, range),
            result => Ok(result?),
        }
    }

    /// Only a hint.
    pub fn forget_cached(file: &File) {
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
    }

    #[allow(unsafe_code)]
    pub fn write_back(file: &File) -> io::Result<()> {
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
        // SAFETY: the call takes only integers, and the descriptor is open.
        let failed = unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) } != 0;
        let error = failed.then(io::Error::last_os_error);
        error.filter(|error| error.kind() != io::ErrorKind::Unsupported).map_or(Ok(()), Err)
    }

    /// A write lease is granted only then. It is given up at once, since breaking it would send a signal.
    #[allow(unsafe_code)]
    pub fn is_open_only_here(file: &File) -> bool {
        // SAFETY: the call takes only integers, and the descriptor is open.
        let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
        lease(libc::F_WRLCK) && lease(libc::F_UNLCK)
    }

    pub fn send_file(socket: BorrowedFd<'_>, file: &File, mut position: u64, length: usize) -> io::Result<usize> {
        match rustix::fs::sendfile(socket, file, Some(&mut position), length) {
            Err(Errno::INVAL | Errno::NOSYS) => super::portable::send_file(socket, file, position, length),
            result => Ok(result?),
        }
    }
}

mod portable {
    use std::fs::File;
    use std::io;
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::FileExt;

    /// With no way to ask, everything counts as cached.
    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        file.read_exact_at(buffer, position)
    }

    /// With noise, which takes its space on a filesystem that compresses too.
    pub fn allocate(file: &File, range: std::ops::Range<u64>) -> io::Result<()> {
        let mut noise = vec![0; (range.end - range.start) as usize];
        fastrand::fill(&mut noise);
        file.write_all_at(&noise, range.start)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn forget_cached(_: &File) {}

    #[cfg(not(target_os = "linux"))]
    pub fn write_back(_: &File) -> io::Result<()> {
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_open_only_here(_: &File) -> bool {
        false
    }

    pub fn send_file(socket: BorrowedFd<'_>, file: &File, position: u64, length: usize) -> io::Result<usize> {
        let mut buffer = [0; 64 << 10];
        let length = length.min(buffer.len());
        let read = file.read_at(&mut buffer[..length], position)?;
        Ok(rustix::io::write(socket, &buffer[..read])?)
    }

    #[test]
    fn sends_the_bytes_at_the_position() {
        use std::io::{Read, Write};
        use std::os::fd::AsFd;

        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"0123456789").unwrap();
        let (sender, mut receiver) = std::os::unix::net::UnixStream::pair().unwrap();
        assert_eq!(send_file(sender.as_fd(), &file, 3, 4).unwrap(), 4);
        let mut received = [0; 4];
        receiver.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"3456");
    }
}

/// How many descriptors the process may have.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Takes as many descriptors as the system grants. macOS refuses its own hard limit, hence the second try.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    for wanted in [maximum.unwrap_or(1 << 20), 10_240] {
        let enough = current.is_none_or(|current| current >= wanted);
        if enough || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}

/// Has large buffers go back to the system when they are freed. By default glibc raises the size at which it does
/// that, so the process would stay as large as its worst burst.
#[allow(unsafe_code)]
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, value) in [(libc::M_MMAP_THRESHOLD, 256 << 10), (libc::M_TRIM_THRESHOLD, 2 << 20)] {
        // SAFETY: mallopt takes two integers and may be called at any time.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Gives back the free pages amid the heap, which glibc keeps otherwise.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim takes an integer and may be called at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}
