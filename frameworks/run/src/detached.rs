//! Handing a job to the cluster, and taking it up again in its driver.

use std::fs::{self, File};
use std::io;

use anyhow::{Context, Result, bail, ensure};
use tender_framework_base::detach::{self, Detach};
use tender_framework_base::stdin::Source;
use tender_sdk::client::{Client, ScheduleView};
use tender_sdk::{Access, Amount, Driver, FrameworkId, Kind, Name, Resources, encoding};

use crate::setup::Setup;
use crate::{DRIVE, prepare};

/// The files in a driver's sandbox that hold the job's sweep and its standard input, if it has them.
const SWEEP_FILE: &str = "sweep";
const INPUT_FILE: &str = "stdin";
/// The memory, in MiB, that a driver holds beside its sweep.
const DRIVER_MEM: u64 = 64;

/// What has become of a job that was handed to the cluster.
pub enum Handed {
    Job(FrameworkId),
    Schedule(Box<ScheduleView>),
}

/// Hands a job to the cluster. `program` is a `tender` of this release, which drives it there.
pub async fn submit(mut setup: Setup, detach: &Detach, program: Driver, access: &Access) -> Result<Handed> {
    let (shape, indexes) = (setup.spec.shape([])?, setup.indexes());
    setup.spec.demand(indexes.count(), &shape).check()?;
    setup.command(indexes.first().unwrap_or(0)).check(&shape)?;
    let mut driver = add_dependencies(program, &setup, access).await?;
    prepare(&setup, access).await?;

    if let Some(sweep) = &setup.sweep {
        // It has the file and the values at once while it reads them, and vectors that grow by doubling.
        let mem = Amount::whole(DRIVER_MEM + ((3 * sweep.bytes()) >> 20));
        driver = driver
            .content(SWEEP_FILE, encoding::encode(sweep)?)
            .resources(Resources::default().with(Kind::Mem, mem));
    }
    if !setup.stored_input.is_empty() {
        driver = driver.content(INPUT_FILE, std::mem::take(&mut setup.stored_input));
    }
    let driver = detach.driver(driver, DRIVE, &setup, &setup.files, access)?;
    Ok(match setup.spec.timetable() {
        Some(timetable) => {
            Handed::Schedule(driver.schedule(access, setup.spec.framework(), timetable).await?)
        }
        None => Handed::Job(driver.submit(access, setup.spec.framework()).await?.id),
    })
}

/// Has the driver wait for the jobs that `--after` and `--after-any` name.
async fn add_dependencies(mut driver: Driver, setup: &Setup, access: &Access) -> Result<Driver> {
    if !setup.has_dependencies() {
        return Ok(driver);
    }
    let client = Client::connect(access.clone()).await?;
    let added = async {
        for name in &setup.spec.after {
            driver = driver.after(find_job(&client, name).await?);
        }
        for name in &setup.spec.after_any {
            driver = driver.after_any(find_job(&client, name).await?);
        }
        Ok(driver)
    };
    let added = added.await;
    client.hang_up().await;
    added
}

async fn find_job(client: &Client, name: &Name) -> Result<FrameworkId> {
    if client.find_schedule(name.clone()).await?.is_some() {
        bail!("{name} is a schedule; to wait for one of its runs, give that run's id");
    }
    Ok(client.find_framework(name.clone()).await?)
}

/// Reads, in a driver, the job that was given to [`submit`], and its standard input.
pub(crate) fn take_up() -> Result<(Setup, Source)> {
    let (mut setup, files): (Setup, _) = detach::read_submission()?;
    setup.files = files;
    if let Some(file) = if_present(fs::read(SWEEP_FILE))? {
        setup.sweep = Some(encoding::decode(&file).context("cannot read the job's sweep")?);
    }
    if let Some(into) = &setup.into {
        // The submitter has made it. Results in another directory of that name would never be found.
        ensure!(
            into.is_dir(),
            "the driver's machine does not have {}; without shared files, leave out --into and use `tender get`",
            into.display()
        );
    }
    Ok((setup, if_present(File::open(INPUT_FILE))?.map_or(Source::Empty, |file| Source::File(file, 0))))
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
