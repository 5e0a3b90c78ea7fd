use tender_protocol::messages::attach::{Attach, Guest};
use tender_protocol::messages::secrets::{Owner, SecretsRequest};
use tender_protocol::{Image, SecretRef, Stdin};

use super::*;

fn set(value: &str) -> SecretsRequest {
    SecretsRequest::Set(of("KEY"), Secret(value.into()))
}

fn key(revision: Option<u64>) -> SecretRef {
    SecretRef { name: of("KEY"), revision }
}

impl Harness {
    fn secrets(&mut self, token: &str, user: Option<&str>, request: SecretsRequest) -> Result<(), Refusal> {
        let session = self.connect(token, PeerKind::Client);
        self.request(session, Request::Secrets(Owner { user: user.map(of), login: of("ana") }, request))
            .map(drop)
    }

    /// The secret that the agent gets for a task of this user, or why there is no launch.
    fn value_for(&mut self, user: &str, process: Process) -> String {
        let key = self.sessions << 20;
        let scheduler =
            self.subscribe(user, Subscription::New(FrameworkInfo { key, ..framework_info() })).unwrap();
        let offer = self.offer(scheduler, 1);
        let task = TaskSpec { work: Work::Command(process), ..command(scheduler.task(0), "cpus:0.1") };
        self.call(scheduler.session, Call::Accept(accept(&offer, vec![task])));
        let outcomes = self.take(|effect| match effect {
            Effect::ToAgent(_, ToAgent::Launch { task, secrets, .. }) => {
                let Work::Command(process) = &task.work else { return None };
                let login = process.image.as_ref().and_then(|image| image.login.as_ref());
                Some(login.map_or_else(|| secrets[0].1.0.clone(), |login| login.password.0.clone()))
            }
            Effect::Notice(_, Notice::Status { status, .. }) => Some(status.reason.as_ref()?.to_string()),
            _ => None,
        });
        outcomes.concat()
    }

    fn variable_for(&mut self, user: &str, revision: Option<u64>) -> String {
        self.value_for(user, Process { secrets: vec![key(revision)], ..process() })
    }
}

#[test]
fn a_secret_is_stored_sealed_and_goes_only_to_its_owners_tasks() {
    let mut harness = Harness::new();
    harness.secrets("ana", None, set("hunter2")).unwrap();
    harness.restart();
    harness.agent("a", vec![]);
    assert!(!harness.stores("hunter2"));
    assert_eq!(harness.variable_for("ana", None), "hunter2");
    assert!(harness.variable_for("bo", None).starts_with("bo has no secret KEY"));

    for (token, request) in [("bo", set("x")), ("bo", SecretsRequest::List), ("viewer", SecretsRequest::List)]
    {
        assert!(
            matches!(harness.secrets(token, Some("ana"), request), Err(Refusal::Forbidden(_))),
            "{token}"
        );
    }
    harness.secrets("operator", Some("ana"), SecretsRequest::Remove(of("KEY"))).unwrap();
    assert!(harness.variable_for("ana", Some(1)).starts_with("ana has no secret KEY"));
}

#[test]
fn a_few_earlier_values_are_kept_and_the_same_value_is_no_change() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    for value in ["1", "2", "2", "3", "4", "5"] {
        harness.secrets("ana", None, set(value)).unwrap();
    }
    assert_eq!(
        [Some(1), Some(2), Some(3), None].map(|revision| harness.variable_for("ana", revision)),
        ["5", "2", "3", "5"]
    );
}

#[test]
fn a_secret_can_be_a_registrys_login() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let image = Image { login_secret: Some(key(None)), ..Image::new(of("app")) };
    let process = Process { image: Some(image.into()), ..process() };
    let outcomes = ["ana:pass:word", "hunter2"].map(|value| {
        harness.secrets("ana", None, set(value)).unwrap();
        harness.value_for("ana", process.clone())
    });
    assert_eq!(outcomes, ["pass:word", "the secret KEY is not a registry login; set it to USER:PASSWORD"]);
}

#[test]
fn a_guest_is_for_the_owner_and_operators_and_the_input_for_the_scheduler() {
    let mut harness = Harness::new();
    let ((_, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [task] = harness.launch(scheduler);
    let clients =
        ["ana", "operator", "bo", "viewer", "agent"].map(|token| harness.connect(token, PeerKind::Client));
    let mut may = |session, guest| {
        harness.request(session, Request::Attach(epoch.agent, Attach { task, guest })).is_ok()
    };
    let guest = Guest { words: vec!["sh".into()], stdin: Stdin::Pipe, term: None };
    assert_eq!(clients.map(|session| may(session, Some(guest.clone()))), [true, true, false, false, false]);
    assert_eq!(
        [scheduler.session, clients[0], clients[1]].map(|session| may(session, None)),
        [true, false, false]
    );
}
