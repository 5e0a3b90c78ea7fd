//! Completing the core's answers from the history.
//!
//! The core answers first, and so has checked the caller's right to ask. It knows what is live and what has ended
//! lately; the history has the rest.

use std::sync::Arc;

use anyhow::Result;
use tender_core::history::Unrecorded;
use tender_core::{Seeker, find_framework, hide_commands};
use tender_history::Reader;
use tender_protocol::messages::request::{Answer, Reply, Request, Rights};
use tender_protocol::messages::usage::UsageQuery;
use tender_protocol::messages::views::{FrameworkState, FrameworkView};
use tender_protocol::{FrameworkId, Refusal, User};
use tender_sys::blocking;

use super::Shared;

/// How many requests read the history at once. Each takes a thread, which uploads and the audit log need too.
pub(crate) const MOST_READERS: usize = 4;

/// Whether the history can have a part in the answer to this request.
pub(crate) fn concerns(request: &Request) -> bool {
    matches!(
        request,
        Request::Tasks { .. }
            | Request::Inspect(_)
            | Request::Frameworks { .. }
            | Request::InspectFramework(_)
            | Request::FindFramework(..)
            | Request::HistoryFault
    )
}

/// Completes the core's answer for a caller with these rights.
pub(crate) async fn complete(
    shared: &Arc<Shared>,
    request: Request,
    answer: Answer,
    rights: Rights,
) -> Answer {
    let mut reply = if needs_history(&request, &answer) {
        let (own, rights, is_polled) = (shared.clone(), rights.clone(), is_polled(&request, &answer));
        // A history that cannot be read must not keep anybody from looking at what the leader has.
        let fallback = (!asks_for_ended(&request)).then(|| answer.clone().ok()).flatten();
        let look = move |history: &Reader| {
            recall(history, &own, request, answer, &rights)
                .map(Ok)
                .or_else(|error| error.downcast::<Refusal>().map(Err))
        };
        let recalled = if is_polled { glance(shared, look).await } else { consult(shared, look).await };
        recalled.unwrap_or_else(|failure| fallback.ok_or(failure))?
    } else {
        answer?
    };
    hide_commands(&mut reply, &rights);
    Ok(reply)
}

pub(crate) async fn report_usage(shared: &Arc<Shared>, query: UsageQuery, unrecorded: Unrecorded) -> Answer {
    consult(shared, move |history| history.usage(&query, &unrecorded).map(Reply::Usage)).await
}

/// The owner of a framework that the registry has forgotten.
pub(crate) async fn forgotten_owner(shared: &Arc<Shared>, id: FrameworkId) -> Result<Option<User>, Refusal> {
    if shared.consensus.with_registry(|registry| registry.frameworks.contains_key(&id)) {
        return Ok(None);
    }
    consult(shared, move |history| history.owner_of(id)).await
}

/// Reads the history on another thread, with all that the log has committed in it.
pub(super) async fn consult<T: Send + 'static>(
    shared: &Shared,
    look: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    if shared.history.backlog() > 0 {
        let _permit = shared.history_readers.acquire().await;
        let history = shared.history.clone();
        // On a full disk what has been written is still worth reading, and the upkeep reports the failure.
        let _ = blocking(move || history.flush()).await;
    }
    glance(shared, look).await
}

/// Like [`consult`], without what has yet to be written.
async fn glance<T: Send + 'static>(
    shared: &Shared,
    look: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let _permit = shared.history_readers.acquire().await;
    let history = shared.history.clone();
    let read = move || history.look(look);
    let as_refusal =
        |error| Refusal::Invalid(format!("the leading master cannot use its history: {error:#}"));
    blocking(read).await.map_err(|error| error.downcast().unwrap_or_else(as_refusal))
}

/// Whether the core's answer may lack something.
fn needs_history(request: &Request, answer: &Answer) -> bool {
    match (request, answer) {
        (Request::Tasks { filter, .. }, Ok(_)) => filter.admits_ended() && !filter.is_recent_only,
        (_, Ok(Reply::Frameworks(page))) if !page.rows.is_empty() => true,
        (Request::Frameworks { ended_too, .. }, Ok(_)) => *ended_too,
        (_, Ok(Reply::Task(detail))) => detail.task.state.is_terminal(),
        (_, Ok(Reply::Framework(_) | Reply::FrameworkDetail(_) | Reply::HistoryFault(None))) => true,
        (_, Err(Refusal::NotFound(_) | Refusal::FrameworkEnded(_))) => true,
        _ => false,
    }
}

/// Whether the core's answer alone would be a wrong one.
fn asks_for_ended(request: &Request) -> bool {
    matches!(
        request,
        Request::Tasks { .. }
            | Request::Frameworks { ended_too: true, is_recent_only: false, .. }
            | Request::HistoryFault
    )
}

/// Whether clients ask this again and again, and the history adds only what can be a moment old.
fn is_polled(request: &Request, answer: &Answer) -> bool {
    let is_whole_and_live = |framework: &FrameworkView| {
        !framework.are_counts_partial && !matches!(framework.state, FrameworkState::Ended(_))
    };
    match answer {
        Ok(Reply::FrameworkDetail(detail)) => is_whole_and_live(&detail.framework),
        Ok(Reply::Frameworks(page)) => !asks_for_ended(request) && page.rows.iter().all(is_whole_and_live),
        Ok(Reply::Framework(_) | Reply::HistoryFault(_)) => true,
        _ => false,
    }
}

fn recall(
    history: &Reader,
    shared: &Shared,
    request: Request,
    answer: Answer,
    rights: &Rights,
) -> Result<Reply> {
    // While batches cannot be stored, the history lacks tasks that an earlier leader has seen end.
    let is_behind = shared.history.refusal().is_some();
    let complete = |view: &mut FrameworkView| {
        let was_partial = view.are_counts_partial;
        let is_new = shared.consensus.with_registry(|registry| registry.records_all_of(view.id));
        history.complete_framework(view, is_new && !matches!(view.state, FrameworkState::Ended(_)))?;
        view.are_counts_partial |= was_partial && is_behind;
        anyhow::Ok(())
    };
    let recalled = match (request, &answer) {
        (Request::Tasks { after, filter }, Ok(Reply::Tasks(known))) => {
            Some(Reply::Tasks(history.complete_tasks(known.clone(), after, &filter)?))
        }
        (Request::Inspect(id), _) => {
            let known = if let Ok(Reply::Task(known)) = &answer { Some(known.clone()) } else { None };
            history.complete_task(id, known)?.map(|mut detail| {
                let task = &detail.task;
                detail.sandbox = shared.consensus.with_registry(|registry| registry.sandbox_of(task));
                Reply::Task(detail)
            })
        }
        (Request::Frameworks { after, ended_too, filter, is_recent_only }, Ok(Reply::Frameworks(known))) => {
            let mut page = known.clone();
            for view in &mut page.rows {
                complete(view)?;
            }
            let has_more = ended_too && !is_recent_only;
            Some(Reply::Frameworks(if has_more {
                history.add_frameworks(page, after, &filter)?
            } else {
                page
            }))
        }
        (Request::InspectFramework(id), _) => {
            let mut known =
                if let Ok(Reply::FrameworkDetail(known)) = &answer { Some(known.clone()) } else { None };
            if let Some(known) = &mut known {
                complete(&mut known.framework)?;
            }
            history.complete_detail(id, known)?.map(Reply::FrameworkDetail)
        }
        (Request::FindFramework(name, lookup), _) => {
            if let Ok(id) = name.as_str().parse()
                && history.owner_of(id)?.is_some()
            {
                return Ok(Reply::Framework(id));
            }
            let recorded = history.newest_named(&name)?;
            let seeker = Seeker { rights, lookup: &lookup, prefers_services: false };
            let found =
                shared.consensus.with_registry(|registry| find_framework(registry, &recorded, &name, seeker));
            Some(Reply::Framework(found?))
        }
        (Request::HistoryFault, _) => Some(Reply::HistoryFault(history.gap().map(String::from))),
        _ => None,
    };
    Ok(recalled.map_or(answer, Ok)?)
}
