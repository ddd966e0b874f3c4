//! Helpers for requests that list many items, each of which gets its own result.

use std::collections::HashSet;
use std::hash::Hash;

use super::ApiError;

/// Returns the keys that occur more than once.
pub fn duplicates<K: Hash + Eq + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    let mut duplicates = HashSet::new();
    for key in keys {
        if !seen.insert(key.clone()) {
            duplicates.insert(key);
        }
    }
    duplicates
}

/// Keeps the first item of each key. Unlike with `Vec::dedup_by_key`, the items need not be sorted.
pub fn dedup_by_key<T, K: Hash + Eq>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// Runs `operation` once, on all the items that passed their checks. Returns a result for every item, in order: the
/// error of its check, or else what the operation returned for it.
pub async fn apply_to_valid<T, U, E: Into<ApiError>>(
    checked: Vec<Result<T, ApiError>>,
    operation: impl AsyncFnOnce(Vec<T>) -> Vec<Result<U, E>>,
) -> Vec<Result<U, ApiError>> {
    let mut valid = Vec::new();
    let mut check_errors = Vec::with_capacity(checked.len());
    for item in checked {
        match item {
            Ok(item) => {
                valid.push(item);
                check_errors.push(None);
            }
            Err(error) => check_errors.push(Some(error)),
        }
    }

    let applied = if valid.is_empty() { Vec::new() } else { operation(valid).await };

    let mut applied = applied.into_iter();
    let mut results = Vec::with_capacity(check_errors.len());
    for check_error in check_errors {
        if let Some(error) = check_error {
            results.push(Err(error));
        } else if let Some(result) = applied.next() {
            results.push(result.map_err(E::into));
        }
    }
    results
}
