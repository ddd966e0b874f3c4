//! Parses `remote.storage.url`. A URL that is refused may hold a secret, so no problem quotes it.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

/// Amazon's names have at most 63 characters. Its oldest buckets and some other stores allow more.
const BUCKET_NAME_LENGTHS: RangeInclusive<usize> = 3..=255;
/// A key of S3 has at most 1,024 bytes, and kbroker's own part of a key needs some of them.
const MAX_PREFIX_BYTES: usize = 768;

/// Where the store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreUrl {
    /// The prefix may be empty. It has no slash at either end.
    S3 { bucket: String, prefix: String },
    /// The path is absolute.
    Directory(PathBuf),
}

impl StoreUrl {
    /// A problem is worded to follow the setting's name.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "s3" => parse_s3(rest),
            "file" => parse_file(rest),
            "http" | "https" => {
                Err("must be s3://bucket/prefix; the store's own URL goes in remote.storage.s3.endpoint.".into())
            }
            _ => Err("must be s3://bucket/prefix or file:///path.".into()),
        }
    }
}

fn parse_s3(after_scheme: &str) -> Result<StoreUrl, String> {
    if after_scheme.contains('@') {
        return Err("must not contain keys; set remote.storage.s3.access.key.id and \
                    remote.storage.s3.secret.access.key."
            .into());
    }
    let parts = split_path(after_scheme)?;
    let Some((bucket, prefix)) = parts.split_first() else {
        return Err("must name a bucket, as in s3://bucket/prefix.".into());
    };

    if bucket.contains(':') {
        return Err("must start with the bucket; a host and a port go in remote.storage.s3.endpoint.".into());
    }
    let is_bucket_character = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    if !BUCKET_NAME_LENGTHS.contains(&bucket.len()) || !bucket.chars().all(is_bucket_character) {
        let (min, max) = BUCKET_NAME_LENGTHS.into_inner();
        return Err(format!(
            "must name a bucket of {min} to {max} ASCII letters, digits, dots, dashes and underscores."
        ));
    }
    if bucket.ends_with("--x-s3") {
        return Err("names a directory bucket, whose listings are not sorted; use a general purpose bucket.".into());
    }

    let prefix = prefix.join("/");
    if prefix.len() > MAX_PREFIX_BYTES {
        return Err(format!("must have a prefix of at most {MAX_PREFIX_BYTES} bytes."));
    }
    Ok(StoreUrl::S3 { bucket: bucket.clone(), prefix })
}

fn parse_file(after_scheme: &str) -> Result<StoreUrl, String> {
    let path = after_scheme.strip_prefix("//localhost").or(after_scheme.strip_prefix("//")).unwrap_or(after_scheme);
    if !path.starts_with('/') {
        return Err("must have an absolute path after file://, as in file:///mnt/backup/kbroker.".into());
    }
    let parts = split_path(path)?;
    if parts.is_empty() {
        return Err("must name a directory of its own, as in file:///mnt/backup/kbroker.".into());
    }
    Ok(StoreUrl::Directory(format!("/{}", parts.join("/")).into()))
}

/// Returns the decoded parts of a path. Slashes that are doubled or at an end make no difference.
fn split_path(path: &str) -> Result<Vec<String>, String> {
    if path.contains(['?', '#']) {
        return Err("must not have a part after ? or #; the store's options are settings of their own.".into());
    }
    let Ok(path) = percent_decode_str(path).decode_utf8() else {
        return Err("must be UTF-8 text after its % escapes are decoded.".into());
    };
    if path.contains(char::is_control) {
        return Err("must not contain control characters.".into());
    }

    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).map(String::from).collect();
    if parts.iter().any(|part| part == "..") {
        return Err("must not have .. in its path.".into());
    }
    Ok(parts)
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Directory(root) => write!(f, "file://{}", root.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_spelling_means_the_same_as_the_clean_one() {
        for (text, clean) in [
            ("s3://bucket/", "s3://bucket"),
            ("S3://bucket//a///b/", "s3://bucket/a/b"),
            ("s3:///bucket/./a", "s3://bucket/a"),
            ("s3://bucket/a%20b/c d", "s3://bucket/a b/c d"),
            ("file:/mnt/a", "file:///mnt/a"),
            ("file://localhost/mnt/a/", "file:///mnt/a"),
            ("FILE:////mnt//my%20disk/a@b", "file:///mnt/my disk/a@b"),
        ] {
            assert_eq!(StoreUrl::parse(text).unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_refusal_names_the_cause_and_shows_no_secret() {
        for (text, cause) in [
            ("s3://id:hunter2@bucket/a", "must not contain keys"),
            ("s3://id:hun/ter2@bucket/a", "must not contain keys"),
            ("s3://bucket/a?secret=hunter2", "after ? or #"),
            ("https://id:hunter2@host/bucket", "goes in remote.storage.s3.endpoint"),
            ("s3://minio:9000/bucket", "go in remote.storage.s3.endpoint"),
            ("gs://bucket", "must be s3://bucket/prefix or file:///path"),
            ("/mnt/backup", "must be s3://bucket/prefix or file:///path"),
            ("s3://", "must name a bucket"),
            ("s3://my bucket", "must name a bucket of 3 to 255"),
            ("s3://a--use1-az4--x-s3", "directory bucket"),
            ("s3://bucket/a/%2e%2e/b", "must not have .."),
            ("s3://bucket/a%0Ab", "control characters"),
            ("s3://bucket/%ff", "UTF-8"),
            ("file://backup/a", "absolute path"),
            ("file:///", "a directory of its own"),
        ] {
            let problem = StoreUrl::parse(text).unwrap_err();
            assert!(problem.contains(cause), "{text}: {problem}");
            assert!(!problem.contains("ter2"), "{problem}");
        }
    }
}
