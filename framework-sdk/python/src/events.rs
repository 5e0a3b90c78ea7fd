//! A scheduler's events as Python gets them: the name of a class in `tender._events`, and its fields.

use std::collections::BTreeMap;
use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tender_sdk::{Attributes, Event, Quantities, Reason, Resources, Status};

pub(crate) type Described<'py> = (&'static str, Bound<'py, PyDict>);

/// Makes a dictionary of these names and values.
macro_rules! fields {
    ($py:expr $(, $name:ident: $value:expr)* $(,)?) => {{
        let fields = PyDict::new($py);
        $(fields.set_item(stringify!($name), $value)?;)*
        fields
    }};
}

/// Describes an event, unless it is of a kind that Python's frameworks cannot cause or need not heed.
pub(crate) fn describe<'py>(py: Python<'py>, event: &Event) -> PyResult<Option<Described<'py>>> {
    Ok(Some(match event {
        Event::Offer(offer) => {
            let place = place(py, offer.agent_name(), offer.host(), offer.attributes(), offer.resources())?;
            place.set_item("agent", offer.agent().to_string())?;
            place.set_item("demand", offer.demand().map(|demand| demand.0))?;
            place.set_item("tasks", offer.tasks())?;
            ("Offer", place)
        }
        Event::GangOffer(offer) => {
            let members = offer.members().iter().map(|member| {
                let place =
                    place(py, member.agent_name(), member.host(), member.attributes(), member.resources())?;
                place.set_item("agent", member.agent().to_string())?;
                place.set_item("demand", member.demand().0)?;
                Ok(place)
            });
            ("GangOffer", fields!(py, gang: offer.gang().0, members: members.collect::<PyResult<Vec<_>>>()?))
        }
        Event::Status(status) => ("Status", of_status(py, status)?),
        Event::OverShare(surplus) => {
            let surplus = surplus.iter().map(|(agent, quantities)| (agent.to_string(), amounts(quantities)));
            ("OverShare", fields!(py, surplus: surplus.collect::<BTreeMap<_, _>>()))
        }
        Event::GangFailed(gang, why) => ("GangFailed", fields!(py, gang: gang.0, reason: why.to_string())),
        Event::GangDissolved(gang) => ("GangDissolved", fields!(py, gang: gang.0)),
        Event::Preempting { task, pool, grace, .. } => (
            "Preempting",
            fields!(py, task: task.to_string(), pool: pool.to_string(), grace: grace.as_secs_f64()),
        ),
        Event::Spared(task) => ("Spared", fields!(py, task: task.to_string())),
        Event::Draining { agent, deadline, .. } => {
            ("Draining", fields!(py, agent: agent.to_string(), deadline: seconds(*deadline)))
        }
        Event::DrainUndone(agent) => ("DrainUndone", fields!(py, agent: agent.to_string())),
        _ => return Ok(None),
    }))
}

fn place<'py>(
    py: Python<'py>,
    agent_name: &str,
    host: &str,
    attributes: &Attributes,
    resources: &Resources,
) -> PyResult<Bound<'py, PyDict>> {
    Ok(fields!(
        py,
        agent_name: agent_name,
        host: host,
        attributes: attributes.iter().collect::<BTreeMap<_, _>>(),
        resources: amounts(resources.quantities()),
        ports: resources.ports().iter().collect::<Vec<_>>(),
    ))
}

fn of_status<'py>(py: Python<'py>, status: &Status) -> PyResult<Bound<'py, PyDict>> {
    Ok(fields!(
        py,
        task: status.task.to_string(),
        agent: status.agent.to_string(),
        state: status.state.to_string(),
        ended: status.state.is_terminal(),
        reason: status.reason.as_ref().map(Reason::to_string),
        exit_code: if let Some(Reason::Exited(code)) = status.reason { Some(code) } else { None },
        at: seconds(status.at),
    ))
}

fn amounts(quantities: &Quantities) -> BTreeMap<String, f64> {
    quantities.iter().map(|(kind, amount)| (kind.to_string(), amount.as_f64())).collect()
}

/// A time as `time.time()` gives it.
fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
