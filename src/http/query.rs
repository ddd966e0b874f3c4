//! The parameters of a request, and the pages of a listing.

use std::collections::HashMap;
use std::str::FromStr;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::routes::Problem;

pub(super) const PAGE_ROWS: usize = 50;

pub(super) struct Query(HashMap<String, String>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        let text = Some(self.text(name).trim()).filter(|text| !text.is_empty());
        text.map(str::parse).transpose().or(Err(malformed(name)))
    }

    /// Whether `search` occurs in the name, in any case.
    pub fn finder(&self) -> impl Fn(&str) -> bool {
        let wanted = self.text("search").trim().to_lowercase();
        move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
    }

    /// Shows the items of page number `page`, or of the last.
    pub fn page<T>(&self, items: Vec<T>, show: impl FnMut(T) -> Value) -> Result<Value, Problem> {
        let (total, pages) = (items.len(), items.len().div_ceil(PAGE_ROWS).max(1));
        let page = self.number("page")?.unwrap_or(0).min(pages - 1);
        let rows: Vec<_> = items.into_iter().skip(page * PAGE_ROWS).take(PAGE_ROWS).map(show).collect();
        Ok(json!({ "rows": rows, "total": total, "page": page, "pages": pages }))
    }
}

pub(super) fn malformed(name: &str) -> Problem {
    Problem(StatusCode::BAD_REQUEST, format!("The {name} must be a whole number."))
}
