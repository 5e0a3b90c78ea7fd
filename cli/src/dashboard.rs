//! `dashboard`.

use std::io::{self, Write};

use anyhow::Result;
use tender_protocol::limits;
use tender_sdk::client::Client;

pub(crate) async fn print_link(client: &Client) -> Result<()> {
    let link = client.dashboard_link().await?;
    let life = humantime::format_duration(limits::PASS_LIFE);
    writeln!(io::stderr(), "This link opens the dashboard, and signs in whoever has it for {life}:")?;
    Ok(writeln!(io::stdout(), "{link}")?)
}
