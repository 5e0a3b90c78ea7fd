//! Looking for GPUs again and again, and keeping each one's number.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tender_protocol::codec;
use tender_sys::files;
use tracing::warn;

use super::Gpus;
use super::driver::{self, Card, Checkup, Smi};
use crate::host::ignoring;

const FORMAT: u32 = 1;
/// How often `nvidia-smi` is asked while the driver's list stays the same.
const CHECKUP_INTERVAL: Duration = Duration::from_secs(60);

/// The bus ids of the GPUs, by their numbers. The journal has only numbers, and a GPU that appears must not shift them.
#[derive(Serialize, Deserialize)]
struct Memo {
    format: u32,
    bus_ids: Vec<String>,
}

/// Finds out which GPUs the machine has now. It blocks.
#[derive(Default)]
pub(crate) struct Surveyor {
    /// How many GPUs `--resources` names, if it does.
    declared: Option<usize>,
    memo: Option<PathBuf>,
    bus_ids: Vec<String>,
    cards: Vec<Card>,
    smi: Smi,
    checkup: Option<Checkup>,
    asked: Option<Instant>,
}

impl Surveyor {
    /// The numbers in the file `memo` are taken up if tasks still `have_gpus`, and otherwise given anew.
    pub(crate) fn open(memo: PathBuf, have_gpus: bool, declared: Option<usize>) -> Result<Self> {
        let mut bus_ids = Vec::new();
        if !have_gpus {
            ignoring(io::ErrorKind::NotFound, fs::remove_file(&memo))?;
        } else if let Some(content) = files::read_if_present(&memo)? {
            let about = || format!("cannot use {}", memo.display());
            let read: Memo = toml::from_slice(&content).with_context(about)?;
            codec::check_format(read.format, FORMAT).with_context(about)?;
            bus_ids = read.bus_ids;
        }
        Ok(Surveyor { declared, memo: Some(memo), bus_ids, ..Surveyor::default() })
    }

    pub(crate) fn survey(&mut self) -> Gpus {
        let is_due = self.asked.is_none_or(|asked| asked.elapsed() >= CHECKUP_INTERVAL);
        if driver::is_loaded() && (is_due || driver::cards() != self.cards) {
            self.checkup = self.smi.ask().or(self.checkup.take());
            self.asked = Some(Instant::now());
        }
        self.cards = driver::cards();
        let known = self.bus_ids.len();
        for card in &self.cards {
            if !self.bus_ids.contains(&card.bus_id) {
                self.bus_ids.push(card.bus_id.clone());
            }
        }
        if self.bus_ids.len() > known
            && let Err(error) = self.save()
        {
            warn!("the GPUs' numbers may change at the next start: {error:#}");
        }
        Gpus::assess(&self.bus_ids, &self.cards, self.checkup.as_ref(), self.declared)
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.memo else { return Ok(()) };
        let memo = Memo { format: FORMAT, bus_ids: self.bus_ids.clone() };
        files::write_private(path, toml::to_string(&memo)?.as_bytes())?;
        Ok(())
    }
}
