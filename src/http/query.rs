//! The parameters in a request's query string, and the searching and paging that all listings share.

use std::collections::HashMap;
use std::str::FromStr;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::request::HttpError;

pub(super) const ROWS_PER_PAGE: usize = 50;

pub(super) struct QueryParams {
    values: HashMap<String, String>,
}

impl QueryParams {
    pub fn parse(query_string: &str) -> Self {
        Self { values: form_urlencoded::parse(query_string.as_bytes()).into_owned().collect() }
    }

    /// Returns a parameter's value, which is empty if the parameter is missing.
    pub fn text(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    /// Returns a parameter as a number, or `None` if it is missing or blank.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, HttpError> {
        let text = self.text(name).trim();
        if text.is_empty() {
            return Ok(None);
        }
        let number = text.parse().map_err(|_| not_a_number(name))?;
        Ok(Some(number))
    }

    /// Returns a function that tells whether a name contains the `search` parameter, ignoring case.
    pub fn search_filter(&self) -> impl Fn(&str) -> bool {
        let search = self.text("search").trim().to_lowercase();
        move |name| search.is_empty() || name.to_lowercase().contains(&search)
    }

    /// Returns the page of `items` that the `page` parameter names, or the last page if there are not that many.
    /// `to_row` is called only for the items on the page.
    pub fn paginate<T>(&self, items: Vec<T>, to_row: impl FnMut(T) -> Value) -> Result<Value, HttpError> {
        let total = items.len();
        let pages = total.div_ceil(ROWS_PER_PAGE).max(1);
        let page = self.number("page")?.unwrap_or(0).min(pages - 1);
        let rows: Vec<Value> = items.into_iter().skip(page * ROWS_PER_PAGE).take(ROWS_PER_PAGE).map(to_row).collect();
        Ok(json!({ "rows": rows, "total": total, "page": page, "pages": pages }))
    }
}

pub(super) fn not_a_number(parameter: &str) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, format!("The {parameter} must be a whole number."))
}
