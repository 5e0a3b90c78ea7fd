//! The listing of frameworks. The live ones come from a shared snapshot. The history can have too many for one, so it
//! is read a page at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::extract::Query;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tender_api::when::{TimeZone, When};
use tender_api::{ENDED_STATES, Framework, LIVE_STATES, framework_state};
use tender_protocol::messages::request::{FrameworkFilter, Request};
use tender_protocol::messages::views::{FrameworkView, Page};
use tender_protocol::text::Text;
use tender_protocol::{FrameworkId, PoolPath, Time, User, limits};
use tender_sys::Clock;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::frameworks::why;
use super::{Routes, Search, one_of};
use crate::caller::{Caller, query};
use crate::paging::{Listing, Paging, gather};
use crate::problem::Problem;
use crate::stats::{dominant_share, is_waiting};

/// How many frameworks are explained at a time. Each is a request of its own, as its answer may look at every agent.
const CONCURRENT_WHYS: usize = 25;
/// How many frameworks of the history are sorted by anything but their ids.
const MOST_SORTED: usize = limits::HTTP_ROWS;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_frameworks))
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Add the frameworks that have ended.
    #[serde(default)]
    all: bool,
    /// Only frameworks in this state, which may be one that they have ended in.
    state: Option<String>,
    /// Only frameworks in this pool, or in one below it.
    #[param(value_type = Option<String>)]
    pool: Option<PoolPath>,
    /// Only this user's frameworks.
    #[param(value_type = Option<String>)]
    user: Option<User>,
    /// Only frameworks that were live then or later, which implies `all`. It is a date, a time or a duration ago, such
    /// as `2027-01-05`, `2027-01-05T14:30` or `7d`, and is in UTC unless it has an offset.
    #[param(value_type = Option<String>)]
    since: Option<Text<When>>,
    /// If true, only frameworks that have pending tasks or no scheduler. If false, only the others.
    waiting: Option<bool>,
    /// If true, only services. If false, only the others.
    service: Option<bool>,
    /// A part of the id, name, user or pool, in any case.
    search: Option<String>,
    /// The order of the rows; by default, by id. Numbers have the largest first. `share` is a framework's largest
    /// fraction of any resource. The default and `newest` reach the whole history. The others sort the live frameworks
    /// and about the newest 10,000 that match. If that may not be all, `X-Warning` says so in place of `X-Total-Count`.
    #[param(inline)]
    sort: Option<SortKey>,
    /// Add to each framework what it waits for.
    #[serde(default)]
    why: bool,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum SortKey {
    Newest,
    Name,
    User,
    Pool,
    Priority,
    Finished,
    Failed,
    Running,
    Pending,
    Share,
}

/// Which frameworks a request asks for.
struct Selection {
    /// Whether any that has ended can be among them.
    ended_too: bool,
    state: Option<&'static str>,
    pool: Option<PoolPath>,
    user: Option<User>,
    since: Option<Time>,
    waiting: Option<bool>,
    service: Option<bool>,
    search: Search,
}

impl Selection {
    fn new(filter: Filter) -> Result<Self, Problem> {
        let Filter { all, state, pool, user, since, waiting, service, search, .. } = filter;
        let states = [LIVE_STATES, ENDED_STATES];
        let state = state.map(|state| one_of(states.as_flattened(), &state)).transpose()?;
        let since = since.map(|Text(since)| since.start(Clock::start().now(), &TimeZone::UTC));
        let ended_too = state.map_or(all || since.is_some(), |state| ENDED_STATES.contains(&state))
            && waiting != Some(true);
        Ok(Selection {
            ended_too,
            state,
            pool,
            user,
            since,
            waiting,
            service,
            search: Search::new(search.as_deref()),
        })
    }

    /// Whether a framework is selected, but for `since`, which the leader applies.
    fn admits(&self, view: &FrameworkView) -> bool {
        let FrameworkView { id, name, user, pool, .. } = view;
        self.state.is_none_or(|state| state == framework_state(view.state))
            && self.pool.as_ref().is_none_or(|above| pool.is_within(above))
            && self.user.as_ref().is_none_or(|wanted| user == wanted)
            && self.waiting.is_none_or(|waiting| waiting == is_waiting(view))
            && self.service.is_none_or(|service| service == view.is_service)
            && self.search.is_in(|| [id.to_string(), name.to_string(), user.to_string(), pool.to_string()])
    }

    /// Reads one of the leader's pages of live and ended frameworks, and keeps those that are selected.
    async fn page_after(
        &self,
        caller: &Caller,
        is_reversed: bool,
        after: Option<FrameworkId>,
    ) -> Result<Page<FrameworkView, FrameworkId>, Problem> {
        let filter = FrameworkFilter { user: self.user.clone(), since: self.since, is_reversed };
        let request = Request::Frameworks { after, ended_too: true, filter, is_recent_only: false };
        let mut page = query!(caller, request => Frameworks)?;
        page.rows.retain(|view| self.admits(view));
        Ok(page)
    }
}

/// List the frameworks
#[utoipa::path(get, path = "/api/v1/frameworks", tag = "frameworks", params(Filter, Paging), responses((status = OK, body = [Framework])))]
async fn list_frameworks(
    caller: Caller,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Framework>, Problem> {
    let Filter { sort, why: explains, .. } = filter;
    let selection = Selection::new(filter)?;
    // Masters that keep no history yet know none of its filters. Only `since` cannot be applied here instead.
    let page = if selection.ended_too && (caller.gateway.keeps_history() || selection.since.is_some()) {
        from_history(&caller, &selection, sort, &paging).await?
    } else {
        from_snapshot(&caller, &selection, sort, &paging).await?
    };
    let queries: Vec<_> = page.rows.iter().filter(|_| explains).map(|view| why(&caller, view)).collect();
    let mut reasons =
        stream::iter(queries).buffered(CONCURRENT_WHYS).try_collect::<Vec<_>>().await?.into_iter();
    Ok(page.map(|framework| Framework::from(&framework).with_why(reasons.next())))
}

async fn from_snapshot(
    caller: &Caller,
    selection: &Selection,
    order: Option<SortKey>,
    paging: &Paging,
) -> Result<Listing<FrameworkView>, Problem> {
    let all = caller.frameworks(selection.ended_too).await?;
    let frameworks: Vec<_> = all.iter().filter(|view| selection.admits(view)).collect();
    match order {
        None => Ok(paging.by_id(frameworks, |view| view.id)?.map(Clone::clone)),
        Some(order) => sorted_page(caller, frameworks, order, paging).await,
    }
}

async fn from_history(
    caller: &Caller,
    selection: &Selection,
    order: Option<SortKey>,
    paging: &Paging,
) -> Result<Listing<FrameworkView>, Problem> {
    let page_after = |after| selection.page_after(caller, order.is_some(), after);
    let order = match order {
        None | Some(SortKey::Newest) => return paging.search(page_after, |view| view.id).await,
        Some(order) => order,
    };
    let newest = gather(page_after, None, MOST_SORTED).await?;
    // A service can be older than all of those, and still hold the largest share.
    let live = caller.frameworks(false).await?;
    let older = live.iter().filter(|view| Some(view.id) < newest.next && selection.admits(view));
    let by_id: BTreeMap<_, _> = older.chain(&newest.rows).map(|view| (view.id, view)).collect();
    let page = sorted_page(caller, by_id.into_values().collect(), order, paging).await?;
    let Some(oldest) = newest.next else { return Ok(page) };
    Ok(page.partial(format!(
        "this order leaves out the ended frameworks before {oldest}; narrow the listing, or sort it by newest"
    )))
}

/// Sorts frameworks that are in the order of their ids, and selects the page.
async fn sorted_page(
    caller: &Caller,
    mut frameworks: Vec<&FrameworkView>,
    order: SortKey,
    paging: &Paging,
) -> Result<Listing<FrameworkView>, Problem> {
    match order {
        SortKey::Newest => frameworks.reverse(),
        SortKey::Name => frameworks.sort_by_key(|view| &view.name),
        SortKey::User => frameworks.sort_by_key(|view| &view.user),
        SortKey::Pool => frameworks.sort_by_key(|view| &view.pool),
        SortKey::Priority => frameworks.sort_by_key(|view| Reverse(view.priority)),
        // Counts that are not known come last.
        SortKey::Finished => frameworks.sort_by_key(|view| (view.are_counts_partial, Reverse(view.finished))),
        SortKey::Failed => frameworks.sort_by_key(|view| (view.are_counts_partial, Reverse(view.failed))),
        SortKey::Running => frameworks.sort_by_key(|view| Reverse(view.running)),
        SortKey::Pending => frameworks.sort_by_key(|view| Reverse(view.pending)),
        SortKey::Share => {
            let total = query!(caller, Request::Totals => Totals)?.total;
            frameworks.sort_by_cached_key(|view| Reverse(dominant_share(&view.used, &total).to_bits()));
        }
    }
    Ok(paging.by_position(frameworks)?.map(Clone::clone))
}
