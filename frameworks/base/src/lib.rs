//! What the frameworks behind `tender run` and `tender service` share: detaching, images, and printing safely.

pub mod detach;
pub mod images;

use std::io;
use std::process::ExitCode;

use anyhow::Result;

/// What a shell reports for a process that SIGPIPE ended.
const BROKEN_PIPE: u8 = 128 + 13;

/// It is no error that whoever read the output, `head` for one, has had enough.
pub fn unless_pipe_closed(error: anyhow::Error) -> Result<ExitCode> {
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(BROKEN_PIPE.into()),
        _ => Err(error),
    }
}

/// Others' text, made unable to steer the terminal.
pub fn plain(text: &str) -> String {
    // These would turn the rest of a row around, or break it.
    let rearranges = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if c.is_control() || rearranges(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
