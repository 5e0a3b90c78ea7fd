use std::time::Duration;

use TaskState::{Finished, Lost, NeverStarted, Running};
use tender_protocol::messages::scheduler::{Accept, Claim, FrameworkInfo};
use tender_protocol::{AgentEpoch, FrameworkId, Reason, TaskKind, TaskState, Term, Time};

use super::*;
use crate::{Command, Task};

const INSTANCE: Instance = Instance { framework: FrameworkId(1), incarnation: 1 };
const EPOCH: AgentEpoch = AgentEpoch { agent: AgentId(1), number: 1 };
const DEMAND: DemandId = DemandId(0);

fn of<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn demand(tasks: u64) -> Demand {
    Demand::new(tasks, of("cpus:1"))
}

fn command() -> Task {
    Task::command(Command::new("true"))
}

fn offer_id(number: u64) -> OfferId {
    OfferId { term: Term(1), number }
}

fn acknowledgement(task: TaskId, sequence: u32) -> Call {
    Call::Acknowledge { task, agent: EPOCH.agent, sequence }
}

impl Core {
    fn subscribed() -> Self {
        let info = FrameworkInfo {
            is_service: false,
            name: of("f"),
            pool: None,
            user: None,
            login: of("u"),
            failover_timeout: Duration::ZERO,
            priority: Default::default(),
            labels: Default::default(),
            agent_wait: Duration::ZERO,
            key: 1,
            alias: None,
        };
        let mut core = Core::new(Subscription::New(info));
        core.reconnect();
        core
    }

    fn wanting(tasks: u64) -> Self {
        let mut core = Self::subscribed();
        core.declare(None, demand(tasks)).unwrap();
        core.sent();
        core
    }

    /// Returns the calls that follow the subscription.
    fn reconnect(&mut self) -> Vec<Call> {
        self.connected();
        self.sent();
        self.hear(Notice::Subscribed(INSTANCE, Version::NEWEST));
        self.sent()
    }

    fn hear(&mut self, notice: Notice) {
        self.handle(notice, Time(0));
    }

    fn sent(&mut self) -> Vec<Call> {
        self.take_calls().collect()
    }

    fn is_offered(&mut self, number: u64, tasks: u64) {
        self.hear(Notice::Offer(Offer {
            id: offer_id(number),
            epoch: EPOCH,
            agent_name: of("a"),
            host: of("h"),
            attributes: Default::default(),
            resources: of(&format!("cpus:{tasks}")),
            cut: Some(Level { demand: DEMAND, tasks }),
            background: None,
        }));
    }

    fn terms(&mut self, number: u64, tasks: u64) -> Box<Terms> {
        self.is_offered(number, tasks);
        let Some(Delivery::Offer(terms)) = self.next_delivery() else { panic!("no offer") };
        terms
    }

    fn launch<const N: usize>(&mut self) -> [TaskId; N] {
        let terms = self.terms(0, N as u64);
        let ids = self.accept(&terms, vec![command(); N], Filter::Brief, Time(0));
        self.sent();
        ids.try_into().unwrap()
    }

    fn hears(&mut self, task: TaskId, state: TaskState, sequence: u32) {
        let status = Status {
            task,
            sequence,
            state,
            reason: None,
            at: Time(0),
            data: Bytes::new(),
            cost: Default::default(),
        };
        self.hear(Notice::Status { agent: EPOCH.agent, status });
    }

    fn states(&mut self) -> Vec<TaskState> {
        let state =
            |delivery| if let Delivery::Status(_, status) = delivery { Some(status.state) } else { None };
        std::iter::from_fn(|| self.next_delivery()).filter_map(state).collect()
    }
}

#[test]
fn a_framework_that_declares_nothing_is_open() {
    let mut core = Core::subscribed();
    assert_eq!((core.next_delivery(), core.sent()), (None, vec![Call::Open]));
    let mut core = Core::wanting(0);
    assert_eq!((core.next_delivery(), core.sent()), (None, vec![]));
}

#[test]
fn launching_lowers_the_demand_in_the_same_call() {
    let mut core = Core::wanting(10);
    let terms = core.terms(0, 4);
    core.accept(&terms, vec![command(), command().name(""), command()], Filter::Brief, Time(0));
    let [Call::Accept(Accept { tasks, levels, .. })] = &core.sent()[..] else { panic!() };
    assert_eq!(
        (tasks.len(), &tasks[0].resources, &levels[..]),
        (2, &of("cpus:1"), &[Level { demand: DEMAND, tasks: 7 }][..])
    );
    assert_eq!(core.states(), [TaskState::Invalid]);
}

#[test]
fn an_offer_is_trimmed_to_the_demand_as_it_is_when_it_is_delivered() {
    let mut core = Core::wanting(2);
    assert_eq!(core.terms(0, 4).parts, [(offer_id(0), Some(Level { demand: DEMAND, tasks: 2 }))]);
    core.is_offered(1, 1);
    core.set_level(DEMAND, |_| 0);
    assert_eq!(core.next_delivery(), None);
    assert_eq!(
        core.sent().pop(),
        Some(Call::Decline { offer: offer_id(1), filter: Filter::For(Duration::ZERO) })
    );

    core.is_offered(2, 1);
    core.declare(Some(DEMAND), Demand { constraints: vec![of("ssd")], ..demand(1) }).unwrap();
    assert_eq!(core.next_delivery(), None);
}

#[test]
fn only_an_offer_that_was_delivered_is_rescinded_and_it_launches_nothing() {
    let mut core = Core::wanting(2);
    let terms = core.terms(0, 1);
    core.is_offered(1, 1);
    core.disconnected();
    assert_eq!((core.next_delivery(), core.next_delivery()), (Some(Delivery::Rescinded(offer_id(0))), None));
    core.accept(&terms, vec![command()], Filter::Brief, Time(0));
    assert_eq!(
        (core.states(), core.reconnect()),
        (vec![NeverStarted], vec![Call::Declare(DEMAND, demand(1))])
    );
}

#[test]
fn tasks_that_do_not_fit_in_one_call_never_start() {
    let mut core = Core::wanting(20);
    let terms = core.terms(0, 20);
    let large = Task::command(Command::new("true").arg("x".repeat(limits::COMMAND_BYTES / 2)));
    core.accept(&terms, vec![large; 20], Filter::Brief, Time(0));
    assert!(tender_protocol::codec::encoded_len(&core.sent()[0]) <= limits::FRAME_BYTES);
    assert_eq!(core.states(), [NeverStarted; 5]);
}

#[test]
fn a_status_is_acknowledged_only_once_it_has_been_handled() {
    let mut core = Core::wanting(1);
    let [task] = core.launch();
    core.hears(task, Finished, 1);
    core.hears(task, Finished, 1);
    assert!(core.next_delivery().is_some());
    assert_eq!(core.sent(), []);
    assert_eq!((core.next_delivery(), core.sent()), (None, vec![acknowledgement(task, 1)]));

    core.hears(task, Finished, 1);
    assert_eq!((core.next_delivery(), core.sent()), (None, vec![acknowledgement(task, 1)]));
}

#[test]
fn a_task_ends_once_whoever_else_reports_on_it() {
    let mut core = Core::wanting(1);
    let [task] = core.launch();
    for (state, sequence) in [(Running, 1), (Running, 1), (Lost, 0), (Running, 1), (Finished, 2), (Lost, 0)] {
        core.hears(task, state, sequence);
    }
    assert_eq!(
        (core.states(), core.sent()),
        (vec![Running, Lost], vec![acknowledgement(task, 2), acknowledgement(task, 0)])
    );
}

#[test]
fn a_new_connection_is_told_all_that_the_old_one_knew() {
    let mut core = Core::wanting(5);
    let [executor, ended] = core.launch();
    core.hears(ended, Finished, 1);
    core.disconnected();
    core.set_suppressed(true);
    let assigned = core.assign(executor, Task::assigned(executor, "work"), Time(0)).unwrap();
    core.kill(assigned);
    assert_eq!(core.sent(), []);

    let reconcile = |task, kind| Call::Reconcile(Claim { task, kind, epoch: EPOCH, gang: None });
    let (standing, mut calls) = (
        vec![Call::Suppress, Call::Declare(DEMAND, demand(3)), reconcile(executor, TaskKind::Command)],
        core.reconnect(),
    );
    assert!(matches!(calls.remove(3), Call::Accept(accept) if accept.tasks[0].id == assigned));
    assert_eq!(calls, [standing.clone(), vec![Call::Kill(assigned)]].concat());

    // A launch that may have been sent is asked about, and never sent again.
    core.disconnected();
    assert_eq!(
        core.reconnect(),
        [standing, vec![reconcile(assigned, TaskKind::Assigned(executor)), Call::Kill(assigned)]].concat()
    );
}

#[test]
fn a_gang_is_delivered_once_all_its_offers_have_come_and_is_declared_again_until_launched() {
    let mut core = Core::subscribed();
    core.declare_gang(vec![demand(3)], None, Default::default()).unwrap();
    let declaration = core.sent();
    core.is_offered(0, 2);
    assert_eq!(core.next_delivery(), None);
    core.disconnected();
    assert_eq!(core.reconnect(), declaration);

    core.is_offered(1, 1);
    core.is_offered(2, 2);
    let Some(Delivery::GangOffer(terms)) = core.next_delivery() else { panic!("no offer") };
    assert_eq!((&terms.offers[..], terms.members.len()), (&[offer_id(1), offer_id(2)][..], 3));
    let ids = core.accept_gang(&terms, vec![command(); 3], Time(0));
    core.disconnected();
    let reconcile =
        |&task| Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch: EPOCH, gang: Some(ids[0]) });
    assert_eq!(core.reconnect(), ids.iter().map(reconcile).collect::<Vec<_>>());
}

#[test]
fn a_gang_with_an_invalid_member_sends_none() {
    let mut core = Core::subscribed();
    core.declare_gang(vec![demand(2)], None, Default::default()).unwrap();
    core.is_offered(0, 2);
    let Some(Delivery::GangOffer(terms)) = core.next_delivery() else { panic!("no offer") };
    core.sent();
    core.accept_gang(&terms, vec![command(), command().name("")], Time(0));
    assert_eq!(
        (core.states(), core.sent()),
        (vec![TaskState::Invalid, NeverStarted], vec![Call::Withdraw(DEMAND)])
    );
}

#[test]
fn a_refused_checkpoint_is_told_of_and_settles_nothing() {
    let mut core = Core::wanting(1);
    let [task] = core.launch();
    core.hears(task, Finished, 1);
    assert!(core.next_delivery().is_some());
    let refusal = Refusal::Invalid("too much".into());
    for (outcome, told, sent) in [
        (Err(refusal.clone()), Some(Delivery::CheckpointRefused(refusal)), vec![]),
        (Ok(()), None, vec![acknowledgement(task, 1)]),
    ] {
        core.checkpoint(Bytes::new()).unwrap();
        assert!(matches!(core.sent()[..], [Call::Checkpoint(..)]));
        core.handle(Notice::Checkpointed(outcome), Time(0));
        assert_eq!((core.next_delivery(), core.sent()), (told, sent));
    }
}

#[test]
fn a_full_queue_does_not_keep_out_the_answer_to_a_checkpoint() {
    let mut core = Core::wanting(1);
    let [executor] = core.launch();
    core.handle(Notice::Message { executor, data: vec![0; limits::BACKLOG_BYTES].into() }, Time(0));
    assert!(core.is_full());
    core.checkpoint(Bytes::new()).unwrap();
    assert!(!core.is_full());
    core.handle(Notice::Checkpointed(Ok(())), Time(0));
    assert!(core.is_full());
}

#[test]
fn what_a_master_is_too_old_for_is_refused_with_the_release_that_it_needs() {
    let mut core = Core::wanting(2);
    core.hear(Notice::Subscribed(INSTANCE, Version::FIRST));
    core.sent();
    let refusal = core.declare(None, Demand { version: Version(2), ..demand(1) }).unwrap_err();
    assert!(refusal.to_string().contains("needs release 0.2.0 or later on every master"), "{refusal}");

    let (terms, new) = (core.terms(0, 2), Task::command(Command::new("true").current_dir("/")));
    let ids = core.accept(&terms, vec![new, command()], Filter::Brief, Time(0));
    let [Call::Accept(Accept { tasks, .. })] = &core.sent()[..] else { panic!() };
    assert_eq!(tasks.iter().map(|task| task.id).collect::<Vec<_>>(), ids[1..]);
    let Some(Delivery::Status(_, status)) = core.next_delivery() else { panic!() };
    assert_eq!((status.task, status.reason), (ids[0], Some(Reason::Invalid(refusal.to_string()))));

    core.hear(Notice::VersionRaised(Version(2)));
    assert!(core.declare(None, Demand { version: Version(2), ..demand(1) }).is_ok());
}
