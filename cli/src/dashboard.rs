//! `dashboard`.

use std::io::{self, Write};

use anyhow::Result;
use tender_protocol::limits;
use tender_protocol::messages::request::Request;

use crate::client::{Client, ask};

pub(crate) async fn print_link(client: &Client) -> Result<()> {
    let link = ask!(client, Request::SignIn(client.access.token().clone()) => Link)?;
    let life = humantime::format_duration(limits::PASS_LIFE);
    writeln!(io::stderr(), "This link opens the dashboard, and signs in whoever has it for {life}:")?;
    Ok(writeln!(io::stdout(), "{}", link.0)?)
}
