//! Completing the core's answers from the history, and hiding commands from those who may not see them.
//!
//! The core answers first, and so has checked the caller's right to ask. It knows what is live and what has ended
//! lately; the history has the rest.

use std::sync::Arc;

use anyhow::Result;
use tender_core::history::Unrecorded;
use tender_history::Reader;
use tender_protocol::messages::request::{Answer, Lookup, Reply, Request, Rights};
use tender_protocol::messages::usage::UsageQuery;
use tender_protocol::messages::views::{FrameworkState, FrameworkView, TaskView};
use tender_protocol::{FrameworkId, Name, Refusal, User};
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
        let (own, rights, is_polled) = (shared.clone(), rights.clone(), is_polled(&answer));
        // A history that cannot be read must not keep anybody from looking at what the leader has.
        let fallback = (!asks_for_ended(&request)).then(|| answer.clone().ok()).flatten();
        let look = move |history: &Reader| recall(history, &own, request, answer, &rights);
        let recalled = if is_polled { glance(shared, look).await } else { consult(shared, look).await };
        recalled.or_else(|refusal| fallback.ok_or(refusal))?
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
    let read = move || look(&history.read()?);
    let as_refusal =
        |error| Refusal::Invalid(format!("the leading master cannot use its history: {error:#}"));
    blocking(read).await.map_err(|error| error.downcast().unwrap_or_else(as_refusal))
}

/// Whether the core's answer may lack something. What is live is mostly whole, and is asked for most often.
fn needs_history(request: &Request, answer: &Answer) -> bool {
    match (request, answer) {
        (Request::Tasks { filter, .. }, Ok(_)) => filter.admits_ended() && !filter.is_recent_only,
        (Request::Frameworks { ended_too, .. }, Ok(Reply::Frameworks(page))) => {
            *ended_too || page.rows.iter().any(|framework| framework.are_counts_partial)
        }
        (_, Ok(Reply::Task(detail))) => detail.task.state.is_terminal(),
        (_, Ok(Reply::FrameworkDetail(_) | Reply::HistoryFault(None))) => true,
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
fn is_polled(answer: &Answer) -> bool {
    match answer {
        Ok(Reply::FrameworkDetail(detail)) => {
            !detail.framework.are_counts_partial
                && !matches!(detail.framework.state, FrameworkState::Ended(_))
        }
        Ok(Reply::HistoryFault(_)) => true,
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
    let complete = |view: &mut FrameworkView| {
        let is_new = shared.consensus.with_registry(|registry| registry.records_all_of(view.id));
        history.complete_framework(view, is_new && !matches!(view.state, FrameworkState::Ended(_)))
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
            find(history, &name, &lookup, rights)?.map(Reply::Framework)
        }
        (Request::HistoryFault, _) => Some(Reply::HistoryFault(history.gap().map(String::from))),
        _ => None,
    };
    Ok(recalled.map_or(answer, Ok)?)
}

/// The recorded framework that a name or an id means, by the rules for those in the registry.
fn find(history: &Reader, name: &Name, lookup: &Lookup, rights: &Rights) -> Result<Option<FrameworkId>> {
    if let Ok(id) = name.as_str().parse()
        && history.owner_of(id)?.is_some()
    {
        return Ok(Some(id));
    }
    let newest = history.newest_named(name)?;
    let caller = if *rights == Rights::Operator { lookup.login.as_ref() } else { rights.user() };
    let own = caller.and_then(|caller| newest.get(caller)).copied();
    if own.is_some() || (rights.user().is_some() && !lookup.is_for_listing) {
        return Ok(own);
    }
    if newest.len() > 1 {
        let some: Vec<_> = newest.iter().take(16).map(|(user, id)| format!("{id} of {user}")).collect();
        let why = format!("several users had frameworks named {name}; give an id: {}", some.join(", "));
        return Err(Refusal::Invalid(why).into());
    }
    Ok(newest.into_values().next())
}

/// Takes out the commands of others' frameworks, as arguments can hold what is private.
fn hide_commands(reply: &mut Reply, rights: &Rights) {
    let may_see = |id: FrameworkId, owner: Option<&User>| match rights {
        Rights::Operator => true,
        Rights::User { name, .. } => owner == Some(name),
        Rights::Driver { framework, .. } => *framework == id,
        Rights::Viewer | Rights::Agent => false,
    };
    let tasks: &mut [TaskView] = match reply {
        Reply::Tasks(page) => &mut page.rows,
        Reply::Task(detail) => std::slice::from_mut(&mut detail.task),
        Reply::FrameworkDetail(detail) if !may_see(detail.framework.id, Some(&detail.framework.user)) => {
            detail.command = None;
            return;
        }
        _ => return,
    };
    for task in tasks {
        if !may_see(task.id.framework, task.user.as_ref()) {
            task.command = None;
        }
    }
}
