//! What the agent offers, and following its GPUs as they appear and break.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::{Amount, ContainerSupport, Kind, Name, Offering, Reason, Resources};
use tender_sys::{blocking, host_name, login_name};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Options;
use crate::host::gpus::{Gpus, Surveyor};
use crate::host::layout::Layout;
use crate::host::{container, detect};
use crate::input::Input;
use crate::storage::Disk;

const SURVEY_INTERVAL: Duration = Duration::from_secs(3);

/// The name, resources and attributes with which the agent registers, but for what it finds of GPUs.
pub(crate) fn describe(options: &Options, layout: &Layout) -> Result<AgentInfo> {
    let detected = detect::resources(&layout.sandboxes()).context("cannot detect the machine's resources")?;
    let name: Name = match &options.name {
        Some(name) => name.clone(),
        None => host_name().parse().context("the host name is not valid as an agent's name; give --name")?,
    };
    let Offering { total, reserved } =
        Offering::new(detected, options.resources.as_deref().unwrap_or_default())?;
    Ok(AgentInfo {
        // Each connection settles the host anew.
        host: name.clone(),
        name,
        total,
        reserved,
        attributes: options.attributes.clone(),
        only_user: (!options.any_user && !geteuid().is_root()).then(login_name),
        sandboxes: layout.sandboxes().display().to_string(),
    })
}

/// Which containers the agent can run. It blocks.
pub(crate) fn containers(options: &Options, layout: &Layout) -> Result<ContainerSupport> {
    let runtime = || {
        ensure!(cfg!(feature = "remote"), "it was built without the feature `remote`");
        let runtime = container::find_runtime(options.runtime.as_deref())?;
        container::check_overlays(&layout.bundles()).map(|()| runtime)
    };
    let obstacle = match runtime() {
        Ok(runtime) => {
            info!("images run with {}", runtime.display());
            None
        }
        Err(why) => {
            info!("this agent gets no tasks with an image: {why:#}");
            Some(Reason::text(format_args!("{why:#}")))
        }
    };
    let support = ContainerSupport { obstacle, allowed: options.allowed_binds.clone() };
    Ok(support.check().map(|()| support)?)
}

/// How many GPUs `--resources` names, if it does. They are named if what is detected makes no difference.
pub(crate) fn declared_gpus(options: &Options) -> Result<Option<usize>> {
    let with_detected = |count| {
        let detected = Resources::default().with(Kind::Gpus, Amount::whole(count));
        Offering::new(detected, options.resources.as_deref().unwrap_or_default())
            .map(|it| it.total.get(&Kind::Gpus))
    };
    let declared = with_detected(0)?;
    Ok((declared == with_detected(1)?).then_some((declared.milli() / 1000) as usize))
}

/// Adds the GPUs that work to what [`describe`] has given.
pub(crate) fn with_gpus(mut info: AgentInfo, gpus: &Gpus) -> AgentInfo {
    for gpu in gpus.listing() {
        if let Some(fault) = gpu.fault {
            warn!("GPU {} is not offered: {fault}", gpu.number);
        }
    }
    info.total = info.total.with(Kind::Gpus, Amount::whole(gpus.count()));
    gpus.describe(&mut info.attributes);
    info!("agent {} offers {}", info.name, info.total);
    info
}

/// Tells the event loop of each change in the GPUs, for ever. `info` is what [`describe`] has given.
pub(crate) async fn follow_gpus(mut surveyor: Surveyor, info: AgentInfo, disk: &Disk) {
    loop {
        sleep(SURVEY_INTERVAL).await;
        let gpus;
        (gpus, surveyor) = blocking(move || (surveyor.survey(), surveyor)).await;
        if gpus != **disk.host.gpus.borrow() {
            let input = Input::Gpus(Box::new(with_gpus(info.clone(), &gpus)), gpus.listing());
            // No task can be given a GPU before its devices are known here.
            disk.host.gpus.send_replace(Arc::new(gpus));
            disk.inbox.send(input).await;
        }
    }
}
