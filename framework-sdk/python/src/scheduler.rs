//! The SDK's scheduler, for `tender.Scheduler`.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use tender_sdk::program::lock;
use tender_sdk::{DemandId, Event, Events, Gang, Output, Task, TaskId};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::background::Background;
use crate::events::{Described, describe};
use crate::raise;
use crate::specs::{DemandSpec, Files, FrameworkSpec, TaskSpec, duration, parse};

/// Registers a framework. After a signal's exception, none is left behind.
pub(crate) fn connect(
    py: Python<'_>,
    background: &Background,
    spec: FrameworkSpec,
) -> PyResult<(tender_sdk::Scheduler, Events)> {
    let ((access, framework), stop) = (spec.build()?, Notify::new());
    let mut connecting = pin!(tender_sdk::Scheduler::connect_unless(&access, framework, stop.notified()));
    match background.wait(py, &mut connecting) {
        Ok(connected) => Ok(connected.map_err(raise)?.expect("it was not stopped")),
        Err(interruption) => {
            stop.notify_one();
            if let Ok(Some((scheduler, _))) = background.wait(py, connecting)? {
                let _ = background.wait(py, scheduler.cancel())?;
            }
            Err(interruption)
        }
    }
}

#[pyclass(frozen, module = "tender._native")]
pub(crate) struct Scheduler {
    scheduler: tender_sdk::Scheduler,
    events: tokio::sync::Mutex<Events>,
    /// The last event, until it has been answered. It is kept here, so that Python's collector does not decide when
    /// an offer is declined.
    held: Mutex<Option<Event>>,
    background: Background,
}

impl Scheduler {
    fn scheduler(&self) -> PyResult<&tender_sdk::Scheduler> {
        self.background.check_process().map(|()| &self.scheduler)
    }

    fn take_held(&self) -> PyResult<Option<Event>> {
        self.background.check_process().map(|()| lock(&self.held).take())
    }
}

#[pymethods]
impl Scheduler {
    #[new]
    fn new(py: Python<'_>, framework: FrameworkSpec) -> PyResult<Self> {
        let background = Background::start()?;
        let (scheduler, events) = connect(py, &background, framework)?;
        Ok(Scheduler { scheduler, events: events.into(), held: Mutex::new(None), background })
    }

    #[getter]
    fn id(&self) -> String {
        self.scheduler.id().to_string()
    }

    /// Declines the last event if it is an unanswered offer, and waits for the next.
    fn next<'py>(&self, py: Python<'py>, seconds: Option<f64>) -> PyResult<Option<Described<'py>>> {
        drop(self.take_held()?);
        let patience = seconds.map_or(Ok(Duration::MAX), duration)?;
        loop {
            let next = async { timeout(patience, async { self.events.lock().await.next().await }).await };
            let Ok(event) = self.background.wait(py, next)? else { return Ok(None) };
            let event = event.map_err(raise)?;
            if let Some(described) = describe(py, &event)? {
                *lock(&self.held) = Some(event);
                return Ok(Some(described));
            }
        }
    }

    /// Launches tasks in the offer that is held.
    fn accept(&self, tasks: Vec<TaskSpec>) -> PyResult<Vec<String>> {
        let tasks = tasks.into_iter().map(TaskSpec::build).collect::<PyResult<Vec<Task>>>()?;
        self.background.check_process()?;
        let mut held = lock(&self.held);
        if matches!(&*held, Some(Event::GangOffer(offer)) if offer.members().len() != tasks.len()) {
            return Err(PyValueError::new_err("a gang needs exactly one task for each member"));
        }
        let ids = match held.take() {
            Some(Event::Offer(offer)) => offer.accept(tasks),
            Some(Event::GangOffer(offer)) => offer.accept(|index, _| tasks[index].clone()),
            _ => return Err(PyRuntimeError::new_err("there is no unanswered offer")),
        };
        Ok(ids.iter().map(TaskId::to_string).collect())
    }

    /// Declines the offer that is held.
    fn decline(&self, seconds: Option<f64>) -> PyResult<()> {
        match (seconds.map(duration).transpose()?, self.take_held()?) {
            (Some(time), Some(Event::Offer(offer))) => offer.decline_for(time),
            (Some(time), Some(Event::GangOffer(offer))) => offer.decline_for(time),
            _ => {}
        }
        Ok(())
    }

    fn declare(&self, demand: DemandSpec) -> PyResult<u64> {
        Ok(self.scheduler()?.declare(demand.build()?).map_err(raise)?.0)
    }

    fn redeclare(&self, id: u64, demand: DemandSpec) -> PyResult<()> {
        self.scheduler()?.redeclare(DemandId(id), demand.build()?).map_err(raise)
    }

    fn declare_gang(
        &self,
        first: DemandSpec,
        others: Vec<DemandSpec>,
        seconds: Option<f64>,
        is_soft: bool,
        same: Option<String>,
        one_per_agent: bool,
    ) -> PyResult<Vec<u64>> {
        let mut gang = same.into_iter().fold(Gang::new(first.build()?), Gang::same);
        if one_per_agent {
            gang = gang.one_per_agent();
        }
        for demand in others {
            gang = gang.and(demand.build()?);
        }
        if let Some(time) = seconds.map(duration).transpose()? {
            gang = if is_soft { gang.soft_timeout(time) } else { gang.timeout(time) };
        }
        Ok(self.scheduler()?.declare_gang(gang).map_err(raise)?.iter().map(|demand| demand.0).collect())
    }

    fn want(&self, demand: u64, tasks: u64) -> PyResult<()> {
        self.scheduler().map(|scheduler| scheduler.want(DemandId(demand), tasks))
    }

    fn want_more(&self, demand: u64, tasks: u64) -> PyResult<()> {
        self.scheduler().map(|scheduler| scheduler.want_more(DemandId(demand), tasks))
    }

    fn withdraw(&self, demand: u64) -> PyResult<()> {
        self.scheduler().map(|scheduler| scheduler.withdraw(DemandId(demand)))
    }

    fn suppress(&self) -> PyResult<()> {
        self.scheduler().map(tender_sdk::Scheduler::suppress)
    }

    fn revive(&self) -> PyResult<()> {
        self.scheduler().map(tender_sdk::Scheduler::revive)
    }

    fn kill(&self, task: &str) -> PyResult<()> {
        let task = parse(task)?;
        self.scheduler().map(|scheduler| scheduler.kill(task))
    }

    fn ship(&self, py: Python<'_>, path: PathBuf) -> PyResult<Files> {
        self.background.wait(py, self.scheduler.ship(path))?.map(Files).map_err(raise)
    }

    fn why(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(self.background.wait(py, self.scheduler.why())?.map_err(raise)?.map(|why| why.to_string()))
    }

    fn output(&self, py: Python<'_>, task: &str, agent: &str, is_stderr: bool) -> PyResult<Vec<u8>> {
        let stream = if is_stderr { Output::Stderr } else { Output::Stdout };
        let download = self.scheduler()?.output_from(parse(task)?, parse(agent)?, stream, 0);
        self.background.wait(py, download.read_to_end())?.map_err(raise)
    }

    fn download(&self, py: Python<'_>, task: &str, agent: &str, path: &str) -> PyResult<Vec<u8>> {
        let download = self.scheduler()?.sandbox(parse(task)?, parse(agent)?).file(parse(path)?);
        self.background.wait(py, download.read_to_end())?.map_err(raise)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.background.wait(py, self.scheduler.clone().finish())?.map_err(raise)
    }

    fn fail(&self, py: Python<'_>, exit_status: u8) -> PyResult<()> {
        self.background.wait(py, self.scheduler.clone().fail(exit_status))?.map_err(raise)
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        self.background.wait(py, self.scheduler.clone().cancel())?.map_err(raise)
    }
}
