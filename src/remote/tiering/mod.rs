//! Copies closed segments to the store, and reads them back. The log's own part of tiering is in `log::tiering`.
//!
//! | Module | Job |
//! |---|---|
//! | `format` | lays a segment out as blocks, parts and an index |
//! | `copier`, `upload` | choose whose turn it is, and upload one segment |
//! | `download` | gets objects and checks them |
//! | `cache`, `reader` | decide what is downloaded and kept, and run the downloads |
//! | `reads` | lets one request use the cache without waiting |
//! | `by_offset`, `by_time` | find batches and records in blocks |

mod by_offset;
mod by_time;
mod cache;
mod copier;
mod download;
mod error;
mod format;
mod reader;
mod reads;
mod upload;

pub use by_offset::RemoteFetch;
pub use by_time::{TimeQuery, search_log, search_without_store};
pub use copier::{Copier, CopierStats};
pub use download::{verify_segment, visit_segment};
pub use error::{RemoteReadError, SegmentError};
pub use format::SEGMENTS_DIR;
pub use reader::RemoteReader;
pub use reads::RemoteReads;
