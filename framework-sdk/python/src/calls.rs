//! Both ends of `tender.Executor`.

use std::path::PathBuf;
use std::sync::{Mutex, mpsc};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tender_calls::{CallId, FunctionId, Limits, Outcome, Report, Settings, Value};
use tender_sdk::program::lock;
use tender_sdk::{Command, Error, Output, Scheduler};

use crate::background::Background;
use crate::scheduler::connect;
use crate::specs::{DemandSpec, FrameworkSpec, TaskSpec, duration, parse};
use crate::values::{arguments_to_python, bytes_from_python, from_python, to_python};
use crate::{TenderError, raise};

/// The most reports that Python is given at once.
const BATCH: usize = 1024;

/// A report's kind, what it is about, and its content.
type Told<'py> = (&'static str, Bound<'py, PyAny>, Bound<'py, PyAny>);

#[derive(FromPyObject)]
struct WorkerSpec {
    demand: DemandSpec,
    task: TaskSpec,
    /// What is yet to be shipped for the task.
    paths: Vec<PathBuf>,
    setup: Vec<PyBackedBytes>,
    max_workers: Option<usize>,
    idle_timeout: f64,
}

#[pyclass(frozen, module = "tender._native")]
pub(crate) struct Function(tender_calls::Function);

#[pymethods]
impl Function {
    #[getter]
    fn id(&self) -> FunctionId {
        self.0.id()
    }
}

#[pyclass(frozen, module = "tender._native")]
pub(crate) struct Caller {
    caller: tender_calls::Caller,
    reports: Mutex<mpsc::Receiver<Report>>,
    #[pyo3(get)]
    id: String,
    background: Background,
}

impl Caller {
    fn caller(&self) -> PyResult<&tender_calls::Caller> {
        self.background.check_process().map(|()| &self.caller)
    }
}

#[pymethods]
impl Caller {
    #[new]
    fn new(py: Python<'_>, framework: FrameworkSpec, workers: WorkerSpec) -> PyResult<Self> {
        let (demand, command) = (workers.demand.build()?, workers.task.command()?);
        let limits = Limits {
            max_workers: workers.max_workers.unwrap_or(usize::MAX),
            idle_timeout: duration(workers.idle_timeout)?,
        };
        let (setup, background) = (from_python(workers.setup), Background::start()?);
        let (scheduler, events) = connect(py, &background, framework)?;
        let start = async {
            let command = with_files(command, &scheduler, &workers.paths).await?;
            tender_calls::Caller::start(
                scheduler.clone(),
                events,
                Settings { demand, command, setup, limits },
            )
        };
        match background.wait(py, start).and_then(|started| started.map_err(raise)) {
            Ok((caller, reports)) => Ok(Caller {
                caller,
                reports: Mutex::new(reports),
                id: scheduler.id().to_string(),
                background,
            }),
            Err(error) => {
                // The first error is the one to tell.
                let _ = background.wait(py, scheduler.fail(1))?;
                Err(error)
            }
        }
    }

    fn function(&self, code: PyBackedBytes) -> PyResult<Function> {
        Ok(Function(self.caller()?.function(bytes_from_python(code))))
    }

    fn submit(&self, call: CallId, function: &Function, arguments: Vec<PyBackedBytes>) -> PyResult<()> {
        self.caller().map(|caller| caller.submit(call, function.0.clone(), from_python(arguments)))
    }

    fn is_pending(&self, call: CallId) -> PyResult<bool> {
        Ok(self.caller()?.is_pending(call))
    }

    fn withdraw(&self, call: CallId) -> PyResult<bool> {
        Ok(self.caller()?.withdraw(call))
    }

    fn withdraw_all(&self) -> PyResult<Vec<CallId>> {
        Ok(self.caller()?.withdraw_all())
    }

    fn answer(&self, worker: &str, answer: Vec<PyBackedBytes>) -> PyResult<()> {
        let worker = parse(worker)?;
        self.caller().map(|caller| caller.answer(worker, from_python(answer)))
    }

    fn close(&self) -> PyResult<()> {
        self.caller().map(tender_calls::Caller::close)
    }

    fn abort(&self) -> PyResult<()> {
        self.caller().map(tender_calls::Caller::abort)
    }

    /// Waits for at least one report.
    fn reports<'py>(&self, py: Python<'py>) -> PyResult<Vec<Told<'py>>> {
        let batch: Vec<_> = py.detach(|| {
            let reports = lock(&self.reports);
            reports.recv().into_iter().chain(reports.try_iter()).take(BATCH).collect()
        });
        batch.into_iter().map(|report| tell(py, report)).collect()
    }
}

async fn with_files(
    mut command: Command,
    scheduler: &Scheduler,
    paths: &[PathBuf],
) -> Result<Command, Error> {
    for path in paths {
        command = command.files(&scheduler.ship(path).await?);
    }
    Ok(command)
}

fn tell(py: Python<'_>, report: Report) -> PyResult<Told<'_>> {
    fn told<'py>(
        py: Python<'py>,
        kind: &'static str,
        subject: impl IntoPyObject<'py>,
        content: impl IntoPyObject<'py>,
    ) -> PyResult<Told<'py>> {
        Ok((kind, subject.into_bound_py_any(py)?, content.into_bound_py_any(py)?))
    }
    let nothing = py.None();
    match report {
        Report::Finished(call, Outcome::Returned(value)) => told(py, "returned", call, to_python(py, value)?),
        Report::Finished(call, Outcome::Raised(value)) => told(py, "raised", call, to_python(py, value)?),
        Report::Finished(call, Outcome::Crashed(why)) => told(py, "crashed", call, why),
        Report::Output(Output::Stdout, text, _) => told(py, "output", "stdout", text),
        Report::Output(Output::Stderr, text, _) => told(py, "output", "stderr", text),
        Report::Question(worker, value) => told(py, "question", worker.to_string(), to_python(py, value)?),
        Report::Note(note) => told(py, "note", nothing, note),
        Report::Ended(failure) => told(py, "ended", nothing, failure),
    }
}

/// A call's id, its function's id, its arguments, and the functions to forget.
type Job<'py> = (CallId, FunctionId, Bound<'py, PyAny>, Vec<FunctionId>);

#[pyclass(frozen, module = "tender._native")]
pub(crate) struct Worker {
    worker: tender_calls::Worker,
    /// The code of the present call's function, and before the first call the setup.
    code: Mutex<Value>,
    /// It is never dropped: a connection that closed before the process had ended would hide the cause from the caller.
    background: &'static Background,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        let background = Box::leak(Box::new(Background::start()?));
        let connected = background.wait(py, tender_calls::Worker::connect())?;
        let (worker, setup) = connected.map_err(|error| TenderError::new_err(format!("{error:#}")))?;
        Ok(Worker { worker, code: Mutex::new(setup), background })
    }

    fn code<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let code = lock(&self.code).clone();
        to_python(py, code)
    }

    fn ready(&self) {
        self.worker.ready();
    }

    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Job<'py>>> {
        self.background.check_process()?;
        let Some(job) = py.detach(|| self.worker.next()) else { return Ok(None) };
        *lock(&self.code) = job.code;
        Ok(Some((job.call, job.function, arguments_to_python(py, job.arguments)?, job.forgotten)))
    }

    fn finish(&self, call: CallId, has_raised: bool, value: Vec<PyBackedBytes>) -> PyResult<()> {
        self.background.check_process().map(|()| self.worker.finish(call, has_raised, from_python(value)))
    }

    /// Asks the caller. A forked child gets no answer.
    fn ask<'py>(&self, py: Python<'py>, question: Vec<PyBackedBytes>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let question = from_python(question);
        let answer =
            self.background.check_process().ok().and_then(|()| py.detach(|| self.worker.ask(question)));
        answer.map(|answer| to_python(py, answer)).transpose()
    }
}
