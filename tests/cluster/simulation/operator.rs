//! An operator, who kills tasks, drains agents and reserves on them during the storm, and undoes that after it.

use std::time::Duration;

use tender_protocol::Amount;
use tender_protocol::messages::request::{Holder, Reply, Request, Reserve};

use super::client::Client;
use super::network::Up;
use super::{Env, provider};

/// All that is reserved is for the first job's pool.
pub(super) const RESERVING_POOL: &str = "p0";
pub(super) const RESERVED_CPUS: u64 = 2;

pub(super) struct Operator {
    client: Client,
    wants_workers: bool,
    /// Whether the cluster could store a kill when the open question was asked.
    are_kills_stored: bool,
}

fn reserve(what: Reserve) -> Request {
    Request::Reserve(Holder { pool: RESERVING_POOL.parse().ok(), login: "u".parse().unwrap() }, what)
}

impl Operator {
    pub(super) fn new(env: &mut Env) -> Self {
        Operator { client: Client::new(), wants_workers: env.chance(0.4), are_kills_stored: false }
    }

    pub(super) fn step(&mut self, env: &mut Env) {
        match self.client.step(env) {
            Some((Up::Request(Request::KillTask(task)), Ok(_))) if self.are_kills_stored => {
                env.truth.kill_promised(task);
            }
            Some((Up::Request(Request::SetAutoscale(_)), Ok(_))) => self.wants_workers = false,
            Some((_, Ok(Reply::Volume(volume)))) => env.volume = volume.map(|volume| volume.id),
            _ => {}
        }
        if self.client.is_ready()
            && let Some(request) = if env.is_calm { Self::undoing(env) } else { self.meddling(env) }
        {
            // A leader that is still in the first version may be the one to get it.
            self.are_kills_stored = !env.is_mixed;
            self.client.ask(Up::Request(request), env);
        }
    }

    fn meddling(&self, env: &mut Env) -> Option<Request> {
        if self.wants_workers {
            return Some(Request::SetAutoscale(Some(provider::POLICY.into())));
        }
        let agent = env.rng.choice(env.truth.permanent_agents())?;
        if env.strikes("an operator kills", 0.01) {
            let task = env.rng.choice(env.truth.running())?;
            env.truth.kill_asked(task);
            Some(Request::KillTask(task))
        } else if env.strikes("an operator drains", 0.003) {
            Some(Request::Drain(agent, Some(Duration::from_millis(env.rng.u64(..2000)))))
        } else if env.strikes("an operator reserves", 0.003) {
            Some(reserve(Reserve::Set(agent, format!("cpus:{RESERVED_CPUS}").parse().unwrap())))
        } else if env.strikes("an operator makes a volume", 0.006) {
            let name = "v".parse().unwrap();
            let size = Amount::whole(1);
            let note = Default::default();
            Some(reserve(Reserve::CreateVolume { agent, name, size, note }))
        } else if env.chance(0.02) {
            Self::undoing(env)
        } else {
            None
        }
    }

    /// It goes by what is stored, since a request whose answer was lost can take effect much later.
    fn undoing(env: &mut Env) -> Option<Request> {
        let kept = &env.truth.kept;
        let drains = kept.drained.iter().map(|&agent| Request::Drain(agent, None));
        let reservations = kept.reserved.iter().map(|&agent| reserve(Reserve::Release(agent)));
        let volume = env.volume.filter(|_| !env.is_calm).map(|id| reserve(Reserve::DestroyVolume(id)));
        env.rng.choice(Vec::from_iter(drains.chain(reservations).chain(volume)))
    }
}
