//! Listings that can have millions of rows, printed as their pages arrive.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use tender_sdk::Error;
use tender_sdk::client::views::Page;

use crate::print::{self, Aligner, Column, Format};

/// How many rows are gathered before any is printed. A table that has no more is aligned as a whole.
const BATCH_ROWS: usize = 2048;

impl Format {
    /// Prints what [`Format::list`] would for the rows of every page, but holds only a batch of them at a time.
    pub(crate) async fn list_pages<T, Id, J: Serialize, Asking>(
        self,
        page_after: impl Fn(Option<Id>) -> Asking,
        columns: &[Column<T>],
        to_json: impl Fn(&T) -> J,
    ) -> Result<()>
    where
        Asking: Future<Output = Result<Page<T, Id>, Error>>,
    {
        // A listing that is refused prints nothing.
        let mut batch = Page::join(&page_after, None, is_batch).await?;
        if !self.json {
            let mut aligner = Aligner::default();
            let mut header = Some(print::header(columns));
            loop {
                let rows = batch.rows.iter().map(|row| print::cells(row, columns));
                aligner.print(io::stdout(), header.take().into_iter().chain(rows))?;
                let Some(after) = batch.next else { return Ok(()) };
                batch = Page::join(&page_after, Some(after), is_batch).await?;
            }
        }
        let mut serializer = serde_json::Serializer::pretty(BufWriter::new(io::stdout()));
        // Only an `io::Error` is recognised as a closed pipe.
        let mut array = serializer.serialize_seq(None).map_err(io::Error::from)?;
        loop {
            for row in &batch.rows {
                array.serialize_element(&to_json(row)).map_err(io::Error::from)?;
            }
            let Some(after) = batch.next else { break };
            batch = Page::join(&page_after, Some(after), is_batch).await?;
        }
        array.end().map_err(io::Error::from)?;
        let mut out = serializer.into_inner();
        writeln!(out)?;
        Ok(out.flush()?)
    }
}

fn is_batch(rows: usize) -> bool {
    rows >= BATCH_ROWS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_batch_goes_on_past_empty_pages_and_stops_once_it_is_full() {
        // Every other page is empty.
        let page_after = async |after: Option<usize>| {
            let number = after.map_or(0, |after| after + 1);
            Ok::<_, Error>(Page {
                rows: vec![number; number % 2 * BATCH_ROWS / 2],
                next: (number < 6).then_some(number),
            })
        };
        let first = Page::join(&page_after, None, is_batch).await.unwrap();
        let last = Page::join(&page_after, first.next, is_batch).await.unwrap();
        assert_eq!((first.rows.len(), first.next), (BATCH_ROWS, Some(3)));
        assert_eq!((last.rows, last.next), (vec![5; BATCH_ROWS / 2], None));
    }
}
