//! What every kind of store has to do, and what the directory and the handle add to that.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the tests look at files from outside, as an operator would"
)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use super::memory::{Fault, MemoryBackend};
use super::*;
use crate::settings::{Settings, Sources};

/// Opens the store of a broker with these `name=value` settings and these environment variables.
pub fn try_open(overrides: Vec<String>, environment: &[(&str, &str)]) -> Result<Store, StoreError> {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let settings = Settings::load(&Sources { overrides, environment, file: None }).unwrap();
    Store::open(settings.remote.as_ref().unwrap())
}

fn open_directory(root: &Path) -> Store {
    try_open(vec![format!("remote.storage.url=file://{}", root.display())], &[]).unwrap()
}

pub async fn keys(store: &Store, dir: &str, after: Option<&str>, before: Option<&str>) -> Vec<String> {
    store.list(dir, after, before).await.unwrap().into_iter().map(|object| object.key).collect()
}

/// Takes an empty store through every call, and leaves it empty.
pub async fn check_every_call(store: &Store) {
    assert!(keys(store, "", None, None).await.is_empty());
    assert!(store.get("data/a/1").await.unwrap_err().is_not_found());
    assert!(store.get_range("data/a/1", 0..1).await.unwrap_err().is_not_found());

    let large: Bytes = (0..MAX_OBJECT_BYTES).map(|index| (index % 251) as u8).collect();
    store.put("data/a/1", large.clone()).await.unwrap();
    store.put("data/a/2", Bytes::new()).await.unwrap();
    for key in ["data/b/1", "data/a-1", "database/1"] {
        store.put(key, "0123456789".into()).await.unwrap();
    }

    assert!(store.get("data/a/1").await.unwrap() == large);
    assert!(store.get_range("data/a/1", 5..1 << 20).await.unwrap() == large.slice(5..1 << 20));
    assert_eq!(store.get("data/a/2").await.unwrap(), "");
    assert_eq!(store.get_range("data/b/1", 7..10).await.unwrap(), "789");
    for range in [7..11, 10..11, 20..30] {
        assert!(store.get_range("data/b/1", range).await.unwrap_err().is_truncated());
    }

    assert_eq!(keys(store, "data", None, None).await, ["data/a-1", "data/a/1", "data/a/2", "data/b/1"]);
    assert_eq!(keys(store, "data", Some("data/a/1"), Some("data/b/1")).await, ["data/a/2"]);
    assert_eq!(keys(store, "data", Some("data/a/"), Some("data/a/2")).await, ["data/a/1"]);
    assert_eq!(store.list("data/b", None, None).await.unwrap(), [ObjectInfo { key: "data/b/1".into(), size: 10 }]);

    let mut all = keys(store, "", None, None).await;
    all.push("never/written".into());
    store.delete(all).await.unwrap();
    store.delete(Vec::new()).await.unwrap();
    assert!(keys(store, "", None, None).await.is_empty());
}

/// Fills an empty store with more keys than a page or a deletion holds.
pub async fn check_paging(store: &Store) {
    let all: Vec<_> = (0..1100).map(|index| format!("many/{index:04}")).collect();
    for some in all.chunks(20) {
        futures_util::future::try_join_all(some.iter().map(|key| store.put(key, "x".into()))).await.unwrap();
    }
    let stats = store.stats();

    assert_eq!(keys(store, "many", None, None).await, all);
    assert_eq!(stats.requests(RequestKind::List), 2);
    assert_eq!(keys(store, "many", None, Some("many/0500")).await, all[..500]);
    assert_eq!(stats.requests(RequestKind::List), 3);
    assert_eq!(keys(store, "many", Some("many/0009"), None).await, all[10..]);

    store.delete(all).await.unwrap();
    assert_eq!(stats.requests(RequestKind::Delete), 2);
    assert!(keys(store, "many", None, None).await.is_empty());
}

#[tokio::test]
async fn the_store_in_memory_serves_every_call() {
    check_every_call(&Store::in_memory(&MemoryBackend::default())).await;
    check_paging(&Store::in_memory(&MemoryBackend::default())).await;
}

#[tokio::test]
async fn a_directory_serves_every_call_and_keeps_no_empty_directories() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("store");
    check_every_call(&open_directory(&root)).await;

    let names: Vec<_> = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, [".uploads"]);
    assert_eq!(fs::read_dir(root.join(".uploads")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_write_to_a_directory_is_private_and_removes_what_a_crash_left() {
    let dir = tempfile::tempdir().unwrap();
    let uploads = dir.path().join(".uploads");
    fs::create_dir(&uploads).unwrap();
    fs::File::create(uploads.join("old")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::File::create(uploads.join("in-progress")).unwrap();

    let store = open_directory(dir.path());
    store.put("a/b", "x".into()).await.unwrap();
    assert_eq!(fs::metadata(dir.path().join("a/b")).unwrap().permissions().mode() & 0o007, 0);
    assert!(!uploads.join("old").exists());
    assert!(uploads.join("in-progress").exists());
    assert_eq!(keys(&store, "", None, None).await, ["a/b"]);
}

#[tokio::test]
async fn a_directory_on_a_missing_disk_is_an_error_and_not_an_empty_store() {
    let dir = tempfile::tempdir().unwrap();
    let vanished = open_directory(&dir.path().join("vanished"));
    vanished.put("a", "x".into()).await.unwrap();
    fs::remove_dir_all(dir.path().join("vanished")).unwrap();

    for store in [vanished, open_directory(&dir.path().join("disk/store"))] {
        for error in [
            store.put("a", "x".into()).await.unwrap_err(),
            store.get("a").await.unwrap_err(),
            store.list("a", None, None).await.unwrap_err(),
            store.delete(vec!["a".into()]).await.unwrap_err(),
        ] {
            assert!(error.to_string().ends_with("is missing; mount its disk, or create it"), "{error}");
        }
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_object_above_the_limit_is_not_read() {
    let dir = tempfile::tempdir().unwrap();
    fs::File::create(dir.path().join("huge")).unwrap().set_len(MAX_READ_BYTES + 1).unwrap();
    assert_eq!(open_directory(dir.path()).get("huge").await.unwrap_err().cause, Cause::TooLarge(MAX_READ_BYTES + 1));
}

#[tokio::test]
async fn faults_fail_requests_with_or_without_their_effect() {
    let backend = MemoryBackend::default();
    let before = backend.snapshot();
    let store = Store::in_memory_with_timeout(&backend, Duration::from_millis(20));
    for (fault, is_applied) in
        [(Fault::Fail, false), (Fault::ApplyThenFail, true), (Fault::Hang, false), (Fault::ApplyThenHang, true)]
    {
        backend.set_faults(move |kind| (kind == RequestKind::Put).then_some(fault));
        let key = format!("{fault:?}");
        store.put(&key, "x".into()).await.unwrap_err();
        assert_eq!(backend.objects().contains_key(&key), is_applied);
    }
    assert_eq!(store.stats().failures(RequestKind::Put), 4);
    assert_eq!(store.stats().uploaded_bytes(), 0);
    assert!(before.objects().is_empty());
}

#[tokio::test]
async fn a_large_write_has_more_time_than_the_request_timeout() {
    let backend = MemoryBackend::default();
    backend.set_faults(|_| Some(Fault::Delay(Duration::from_millis(50))));
    let store = Store::in_memory_with_timeout(&backend, Duration::from_millis(1));
    store.put("large", vec![0; MAX_OBJECT_BYTES].into()).await.unwrap();
    assert_eq!(store.stats().uploaded_bytes(), MAX_OBJECT_BYTES as u64);
}

#[tokio::test]
async fn requests_run_on_the_remote_threads_and_end_with_their_future() {
    let backend = MemoryBackend::default();
    let (thread_sender, mut threads) = tokio::sync::mpsc::unbounded_channel();
    backend.set_faults(move |_| {
        thread_sender.send(std::thread::current().name().map(String::from)).unwrap();
        Some(Fault::Hang)
    });
    let store = Store::in_memory_with_timeout(&backend, Duration::from_secs(3600));

    tokio::select! {
        _ = store.get("a") => panic!("the request has ended"),
        thread = threads.recv() => assert_eq!(thread.flatten().as_deref(), Some("remote")),
    }
    let request_ends = async {
        while Arc::strong_count(&store.client) > 1 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), request_ends).await.unwrap();
}

#[test]
fn a_task_of_the_remote_runtime_may_drop_the_last_handle() {
    let store = Store::in_memory(&MemoryBackend::default());
    let (sender, receiver) = std::sync::mpsc::channel();
    store.runtime().clone().spawn(async move {
        drop(store);
        sender.send(()).unwrap();
    });
    receiver.recv_timeout(Duration::from_secs(30)).unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_remote_threads_have_a_lower_priority() {
    const LOWEST_PRIORITY: i32 = 19;
    let nice = || rustix::process::getpriority_process(None).unwrap();
    let own = nice();
    let store = Store::in_memory(&MemoryBackend::default());
    let remote = store.runtime().spawn(async move { nice() }).await.unwrap();
    assert!(remote > own || own == LOWEST_PRIORITY);
    assert_eq!(nice(), own);
}
