use serde::Serialize;
use utoipa::ToSchema;

use super::Problem;

pub(super) const USUAL_SIZE: u32 = 50;
pub(super) const LARGEST_SIZE: u32 = 1000;

/// One page of a list. Pass `next` as `after` for the following one.
#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub data: Vec<T>,
    pub next: Option<String>,
}

/// How many items the caller's `limit` asks for. Fetch one more, so that [`Page::new`] can tell if the list goes on.
pub fn page_size(limit: Option<u32>) -> Result<i64, Problem> {
    match limit.unwrap_or(USUAL_SIZE) {
        size @ 1..=LARGEST_SIZE => Ok(size.into()),
        _ => Err(Problem::malformed("limit", format!("must be from 1 to {LARGEST_SIZE}"))),
    }
}

impl<T> Page<T> {
    pub fn new(mut data: Vec<T>, size: i64, cursor: impl Fn(&T) -> String) -> Self {
        let goes_on = data.len() > size as usize;
        data.truncate(size as usize);
        Self { next: data.last().filter(|_| goes_on).map(cursor), data }
    }
}
