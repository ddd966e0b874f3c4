//! The system calls that only Linux has, each with a portable fallback, and the limits of the process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[cfg(target_os = "linux")]
pub(super) use linux::{allocate, drop_cached_pages, is_open_only_here, read_cached_at, send_file, write_back};
#[cfg(not(target_os = "linux"))]
pub(super) use portable::{allocate, drop_cached_pages, is_open_only_here, read_cached_at, send_file, write_back};

/// Makes a TCP socket hold back partial packets, or send them. Only Linux does that; elsewhere they are sent at once.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn set_corked(socket: std::os::fd::BorrowedFd<'_>, is_corked: bool) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_cork(socket, is_corked)?;
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::ops::Range;
    use std::os::fd::{AsRawFd, BorrowedFd};

    use memmap2::MmapOptions;
    use rustix::fs::{Advice, FallocateFlags, FsWord};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    /// The type that `statfs` reports for ZFS.
    const ZFS_SUPER_MAGIC: FsWord = 0x2fc1_2fc1;
    /// The bit that `mincore` sets for a page that is in the page cache.
    const PAGE_IS_RESIDENT: u8 = 1;

    /// Fills the buffer from the page cache, or fails with `WouldBlock`.
    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let wanted_bytes = buffer.len();
        match preadv2(file, &mut [IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
            Ok(read_bytes) if read_bytes == wanted_bytes => Ok(()),
            // Some filesystems do not support the flag, among them overlayfs and tmpfs.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) if is_resident(file, position, wanted_bytes) || is_on_zfs(file) => {
                super::portable::read_cached_at(file, buffer, position)
            }
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Returns whether the kernel confirms that the page cache holds `length` bytes from `position` on.
    ///
    /// This asks through a map whose pages are never touched. On overlayfs, a map leads to the underlying file, which
    /// is the one that has the pages. `cachestat` would look at the overlay's own file, and always find none.
    #[allow(unsafe_code)]
    fn is_resident(file: &File, position: u64, length: usize) -> bool {
        // SAFETY: the call takes only an integer.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes_into_page = position % page_bytes as u64;
        let mut options = MmapOptions::new();
        options.offset(position - bytes_into_page).len(bytes_into_page as usize + length);
        let Ok(map) = options.map_raw_read_only(file) else { return false };

        let mut pages = vec![0; map.len().div_ceil(page_bytes)];
        // SAFETY: the map starts at a page boundary, and `pages` has one byte for each of the map's pages.
        let status = unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), pages.as_mut_ptr()) };
        status == 0 && pages.iter().all(|page| page & PAGE_IS_RESIDENT != 0)
    }

    /// ZFS has a cache of its own, so its files are never found in the page cache. They count as cached all the same,
    /// because ZFS verifies a checksum of whatever it reads from the disk.
    fn is_on_zfs(file: &File) -> bool {
        rustix::fs::fstatfs(file).is_ok_and(|filesystem| filesystem.f_type == ZFS_SUPER_MAGIC)
    }

    /// Asks the filesystem to allocate disk blocks for a range of the file. Not every filesystem does so.
    pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
        match rustix::fs::fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Asks the kernel to drop the file's pages from the page cache. This is only a hint, so an error is ignored.
    pub fn drop_cached_pages(file: &File) {
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
    }

    /// Waits for the write-back that is under way, and starts that of the file's other dirty pages.
    #[allow(unsafe_code)]
    pub fn write_back(file: &File) -> io::Result<()> {
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
        // SAFETY: the call takes only integers, and the descriptor is open.
        let status = unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) };
        if status == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) }
    }

    /// Returns whether no other descriptor has the file open, which is when the kernel grants a write lease. The lease
    /// is given up at once, since the kernel would send a signal to break it.
    #[allow(unsafe_code)]
    pub fn is_open_only_here(file: &File) -> bool {
        // SAFETY: the call takes only integers, and the descriptor is open.
        let set_lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
        set_lease(libc::F_WRLCK) && set_lease(libc::F_UNLCK)
    }

    /// Sends up to `length` bytes of the file without copying them, and returns how many the socket took.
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

    const SEND_BUFFER_BYTES: usize = 64 << 10;

    /// Reads as usual. There is no way to ask what the page cache holds, so everything counts as cached.
    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        file.read_exact_at(buffer, position)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn allocate(_: &File, _: std::ops::Range<u64>) -> io::Result<()> {
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn drop_cached_pages(_: &File) {}

    #[cfg(not(target_os = "linux"))]
    pub fn write_back(_: &File) -> io::Result<()> {
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_open_only_here(_: &File) -> bool {
        false
    }

    /// Copies up to `length` bytes of the file to the socket, and returns how many the socket took.
    pub fn send_file(socket: BorrowedFd<'_>, file: &File, position: u64, length: usize) -> io::Result<usize> {
        let mut buffer = [0; SEND_BUFFER_BYTES];
        let length = length.min(buffer.len());
        let read_bytes = file.read_at(&mut buffer[..length], position)?;
        Ok(rustix::io::write(socket, &buffer[..read_bytes])?)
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

/// A CPU priority for threads that should give way to those that serve clients.
#[derive(Clone, Copy)]
pub struct BackgroundPriority {
    nice: i32,
}

impl BackgroundPriority {
    pub fn below_this_thread() -> Self {
        /// This gives a thread a third of the usual share of a busy core. With much less, it would hold locks too long.
        const NICE_STEP: i32 = 5;
        Self { nice: rustix::process::getpriority_process(None).unwrap_or_default() + NICE_STEP }
    }

    /// Only Linux has a nice value for each thread, so this does nothing elsewhere.
    pub fn apply_to_this_thread(self) {
        if cfg!(target_os = "linux") {
            // If a sandbox forbids the call, the thread works just as well at its old priority.
            let _ = rustix::process::setpriority_process(None, self.nice);
        }
    }
}

/// Returns how many descriptors the process may have open.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Raises the limit on open descriptors as far as the system allows.
pub fn raise_descriptor_limit() {
    /// The limit to ask for if there is no hard limit.
    const UNLIMITED: u64 = 1 << 20;
    /// macOS refuses to raise the limit to its own hard limit, but grants this one.
    const MACOS_OPEN_MAX: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    for wanted in [maximum.unwrap_or(UNLIMITED), MACOS_OPEN_MAX] {
        let is_high_enough = current.is_none_or(|current| current >= wanted);
        if is_high_enough {
            return;
        }
        if setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}

/// Makes glibc return large buffers to the system when they are freed. By default glibc keeps raising the size from
/// which it does so, and the process would stay as large as it was in its worst burst.
#[allow(unsafe_code)]
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const MMAP_THRESHOLD_BYTES: libc::c_int = 256 << 10;
        const TRIM_THRESHOLD_BYTES: libc::c_int = 2 << 20;

        // SAFETY: mallopt takes two integers and may be called at any time.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
            libc::mallopt(libc::M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES);
        }
    }
}

/// Returns the free pages in the middle of the heap to the system. glibc would keep them otherwise.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim takes an integer and may be called at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}
