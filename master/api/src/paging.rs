//! Listings, a page at a time. The body is an array, and a `Link` header leads to the next page.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tender_protocol::limits;
use tender_protocol::messages::views::Page;
use tokio::time::Instant;
use utoipa::IntoParams;

use super::problem::Problem;

const DEFAULT_ROWS: usize = 1000;
/// How long one request goes on asking the leader for rows. A filter that matches nothing could take minutes otherwise.
const SEARCH_TIME: Duration = Duration::from_secs(3);

/// The query parameters that select a page.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most rows to give.
    #[param(default = 1000, minimum = 1, maximum = 10000)]
    limit: Option<usize>,
    /// Where the page starts, as the `Link` header of the page before gives it.
    after: Option<String>,
    #[serde(skip)]
    uri: Uri,
}

/// One page of a listing, as a response.
pub(super) struct Listing<Row> {
    pub(super) rows: Vec<Row>,
    /// The value of the `Link` header, if there is another page.
    next: Option<String>,
    /// The number of rows on all pages, if that is known.
    total: Option<usize>,
    /// What the listing leaves out, if it is not whole.
    warning: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(paging) = Query::<Paging>::try_from_uri(&parts.uri)
            .map_err(|error| Problem::bad_request(error.body_text()))?;
        if !(1..=limits::HTTP_ROWS).contains(&paging.limit()) {
            return Err(Problem::bad_request(format!("`limit` must be from 1 to {}", limits::HTTP_ROWS)));
        }
        Ok(Paging { uri: parts.uri.clone(), ..paging })
    }
}

impl Paging {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ROWS)
    }

    fn after<Key: FromStr>(&self) -> Result<Option<Key>, Problem> {
        let after = self.after.as_deref().map(str::parse).transpose();
        after.map_err(|_| Problem::bad_request("`after` is not from this listing; follow the `Link` header"))
    }

    /// Selects the page from rows that are sorted by id. None is missed or repeated, whatever comes and goes between
    /// two pages.
    pub(super) fn by_id<Row, Id: FromStr + Display + Ord>(
        &self,
        mut rows: Vec<Row>,
        id: impl Fn(&Row) -> Id,
    ) -> Result<Listing<Row>, Problem> {
        let total = rows.len();
        let after = self.after()?;
        rows.drain(..rows.partition_point(|row| Some(id(row)) <= after));
        Ok(Listing { total: Some(total), ..self.first_of(rows, id) })
    }

    /// Selects the page by offset, from rows in any order.
    pub(super) fn by_position<Row>(&self, mut rows: Vec<Row>) -> Result<Listing<Row>, Problem> {
        let total = rows.len();
        let skipped = self.after()?.unwrap_or(0);
        rows.drain(..total.min(skipped));
        Ok(Listing { total: Some(total), ..self.first_of(rows, |_| skipped + self.limit()) })
    }

    /// Selects the page from a listing of the leader's that can be too long to read whole. If the time for that runs
    /// out, the page is short or empty, and its link leads to where the search has stopped.
    pub(super) async fn search<Row, Id: FromStr + Display, Asking>(
        &self,
        page_after: impl Fn(Option<Id>) -> Asking,
        id: fn(&Row) -> Id,
    ) -> Result<Listing<Row>, Problem>
    where
        Asking: Future<Output = Result<Page<Row, Id>, Problem>>,
    {
        let Page { rows, next } = gather(page_after, self.after()?, self.limit() + 1).await?;
        let total = (self.after.is_none() && next.is_none()).then_some(rows.len());
        let Listing { rows, next: link, .. } = self.first_of(rows, id);
        Ok(Listing { rows, next: link.or_else(|| next.map(|id| self.link_after(id))), total, warning: None })
    }

    /// Takes the page from the start of `rows`, which go beyond it if there is another page.
    fn first_of<Row, Key: Display>(&self, mut rows: Vec<Row>, key: impl Fn(&Row) -> Key) -> Listing<Row> {
        let next = (rows.len() > self.limit()).then(|| self.link_after(key(&rows[self.limit() - 1])));
        rows.truncate(self.limit());
        Listing { rows, next, total: None, warning: None }
    }

    fn link_after(&self, key: impl Display) -> String {
        let pairs = self.uri.query().unwrap_or_default().split('&');
        let others = pairs.filter(|pair| !pair.is_empty() && !pair.starts_with("after="));
        let others: String = others.flat_map(|pair| [pair, "&"]).collect();
        format!("<{}?{others}after={key}>; rel=\"next\"", self.uri.path())
    }
}

/// Joins the leader's pages until they have at least `enough` rows, the listing ends, or the time is up.
pub(super) async fn gather<Row, Id, Asking>(
    page_after: impl Fn(Option<Id>) -> Asking,
    after: Option<Id>,
    enough: usize,
) -> Result<Page<Row, Id>, Problem>
where
    Asking: Future<Output = Result<Page<Row, Id>, Problem>>,
{
    let deadline = Instant::now() + SEARCH_TIME;
    Page::join(page_after, after, |rows| rows >= enough || Instant::now() >= deadline).await
}

/// Merges pages that begin at the same place in listings of the same order. The result ends where the first of them
/// does, since that listing may have further rows before the others' last.
pub(super) fn merge<Row, Id: Ord + Copy>(
    pages: Vec<Page<Row, Id>>,
    id: fn(&Row) -> Id,
    is_reversed: bool,
) -> Page<Row, Id> {
    let order = |one: &Id, other: &Id| if is_reversed { other.cmp(one) } else { one.cmp(other) };
    let next = pages.iter().filter_map(|page| page.next).min_by(order);
    let mut rows = Vec::from_iter(pages.into_iter().flat_map(|page| page.rows));
    rows.retain(|row| next.is_none_or(|end| order(&id(row), &end).is_le()));
    rows.sort_by(|one, other| order(&id(one), &id(other)));
    // A row that has changed between two of the requests can be in both answers.
    rows.dedup_by_key(|row| id(row));
    Page { rows, next }
}

impl<Row> Listing<Row> {
    /// The same page, of a listing that may lack rows. The warning says which, in ASCII as it becomes a header.
    pub(super) fn partial(self, warning: String) -> Self {
        Listing { total: None, warning: Some(warning), ..self }
    }

    pub(super) fn map<Other>(self, convert: impl FnMut(Row) -> Other) -> Listing<Other> {
        let Listing { rows, next, total, warning } = self;
        Listing { rows: rows.into_iter().map(convert).collect(), next, total, warning }
    }
}

impl<Row: Serialize> IntoResponse for Listing<Row> {
    fn into_response(self) -> Response {
        let next = self.next.map(|link| ("link", link));
        let total = self.total.map(|total| ("x-total-count", total.to_string()));
        let warning = self.warning.map(|warning| ("x-warning", warning));
        (AppendHeaders(next.into_iter().chain(total).chain(warning)), Json(self.rows)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches the numbers up to `last` for the multiples of `factor`. Each ten take the leader a second.
    async fn multiples(factor: u64, last: u64, query: &str) -> (Vec<u64>, Option<String>, Option<usize>) {
        let request = axum::http::Request::get(format!("/n?{query}")).body(()).unwrap();
        let paging = Paging::from_request_parts(&mut request.into_parts().0, &()).await.unwrap();
        let page_after = |after: Option<u64>| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let first = after.unwrap_or(0) + 1;
            let end = last.min(first + 9);
            let rows = (first..=end).filter(|number| number.is_multiple_of(factor)).collect();
            Ok(Page { rows, next: (end < last).then_some(end) })
        };
        let Listing { rows, next, total, .. } = paging.search(page_after, |&number| number).await.unwrap();
        (rows, next, total)
    }

    fn link(query: &str) -> Option<String> {
        Some(format!("</n?{query}>; rel=\"next\""))
    }

    #[test]
    fn merged_pages_end_where_the_first_of_them_does() {
        let page = |rows: &[u8], next| Page { rows: rows.to_vec(), next };
        let merged = |pages: &[Page<u8, u8>], is_reversed| merge(pages.to_vec(), |&row| row, is_reversed);
        let rising = [page(&[1, 4], Some(5)), page(&[2, 4, 7], Some(7)), page(&[3, 9], None)];
        assert_eq!(merged(&rising, false), page(&[1, 2, 3, 4], Some(5)));
        assert_eq!(merged(&[page(&[9, 3], None), page(&[8], Some(6))], true), page(&[9, 8], Some(6)));
        assert_eq!(merged(&[page(&[9, 3], None), page(&[8], None)], true), page(&[9, 8, 3], None));
    }

    #[test]
    fn a_partial_listing_has_a_warning_in_place_of_its_total() {
        let whole = || Listing { rows: vec![1], next: None, total: Some(1), warning: None };
        let headers = |listing: Listing<u8>| {
            let response = listing.map(u64::from).into_response();
            ["x-total-count", "x-warning"].map(|name| response.headers().get(name).cloned())
        };
        assert_eq!(headers(whole()), [Some("1".parse().unwrap()), None]);
        assert_eq!(headers(whole().partial("a part".into())), [None, Some("a part".parse().unwrap())]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_search_that_runs_out_of_time_links_to_where_it_stopped() {
        assert_eq!(multiples(45, u64::MAX, "limit=2").await, (vec![], link("limit=2&after=30"), None));
        assert_eq!(
            multiples(45, u64::MAX, "limit=2&after=30").await,
            (vec![45], link("limit=2&after=60"), None)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_search_links_to_its_last_row_and_has_a_total_only_if_it_saw_all() {
        assert_eq!(multiples(3, 100, "limit=2").await, (vec![3, 6], link("limit=2&after=6"), None));
        assert_eq!(multiples(3, 10, "limit=2").await, (vec![3, 6], link("limit=2&after=6"), Some(3)));
        assert_eq!(multiples(3, 10, "limit=2&after=6").await, (vec![9], None, None));
    }
}
