//! Listings, a page at a time. The body is an array, and a `Link` header leads to the next page.

use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tender_protocol::limits;
use utoipa::IntoParams;

use super::problem::Problem;

const DEFAULT_ROWS: usize = 1000;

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
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ROWS)
    }

    pub(super) fn after<Key: FromStr>(&self) -> Result<Option<Key>, Problem> {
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

    /// Takes the page from the start of `rows`, which go beyond it if there is another page.
    pub(super) fn first_of<Row, Key: Display>(
        &self,
        mut rows: Vec<Row>,
        key: impl Fn(&Row) -> Key,
    ) -> Listing<Row> {
        let next = (rows.len() > self.limit()).then(|| self.link_after(key(&rows[self.limit() - 1])));
        rows.truncate(self.limit());
        Listing { rows, next, total: None }
    }

    fn link_after(&self, key: impl Display) -> String {
        let pairs = self.uri.query().unwrap_or_default().split('&');
        let others = pairs.filter(|pair| !pair.is_empty() && !pair.starts_with("after="));
        let others: String = others.flat_map(|pair| [pair, "&"]).collect();
        format!("<{}?{others}after={key}>; rel=\"next\"", self.uri.path())
    }
}

impl<Row> Listing<Row> {
    pub(super) fn map<Other>(self, convert: impl FnMut(Row) -> Other) -> Listing<Other> {
        Listing { rows: self.rows.into_iter().map(convert).collect(), next: self.next, total: self.total }
    }
}

impl<Row: Serialize> IntoResponse for Listing<Row> {
    fn into_response(self) -> Response {
        let next = self.next.map(|link| ("link", link));
        let total = self.total.map(|total| ("x-total-count", total.to_string()));
        (AppendHeaders(next.into_iter().chain(total)), Json(self.rows)).into_response()
    }
}
