//! The decisions that this leader has made.

use std::collections::VecDeque;

use tender_protocol::limits;
use tender_protocol::messages::autoscale::{Decision, Inputs};
use tracing::info;

use super::Autoscaler;
use crate::cluster::View;

pub(super) type DecisionLog = VecDeque<Decision>;

impl Autoscaler {
    /// Of idle decisions in a row that are alike, only the last is kept, or they would crowd out the others.
    pub(super) fn note_decision(
        &mut self,
        view: &View<'_>,
        change: [i64; 2],
        why: String,
        inputs: Option<Inputs>,
    ) {
        let (decision, acts) = (Decision { at: view.now, change, why, inputs }, self.acts());
        let (journal, is_idle) = (&mut self.journal, change == [0; 2] || !acts);
        let repeated =
            journal.pop_back_if(|last| is_idle && last.change == change && last.why == decision.why);
        if repeated.is_none() && change != [0; 2] {
            let who = if acts { "autoscaling" } else { "autoscaling (dry run)" };
            info!("{who}: {}: {}", decision.change_in_words(), decision.why);
        }
        if journal.len() == limits::DECISIONS {
            // Decisions to do nothing are the first to be forgotten.
            journal.remove(
                journal.iter().take(limits::DECISIONS / 2).position(|it| it.change == [0; 2]).unwrap_or(0),
            );
        }
        journal.push_back(decision);
    }
}
