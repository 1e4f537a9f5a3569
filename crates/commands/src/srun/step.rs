//! Asking the controller for a step.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_model::{Bytes, JobRef, Resources, Step, StepFit, Text};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::request::{Grant, Reply, Request, StepRequest, headline};
use muster_wire::tasks::Tasks;
use nix::poll::{PollFd, PollFlags, poll};

use super::doors::Doors;
use crate::cli::{self, Error, Result};

/// A wait that is shorter than this, as for the step before to be put away, is not worth a message.
const SHORT_WAIT_MILLIS: u16 = 1000;
const IMMEDIATE_RETRY: Duration = Duration::from_millis(50);

pub struct Plan {
    /// Its `tasks` are filled in last.
    pub request: StepRequest,
    pub tasks: Tasks,
    /// How long to wait for other steps, if not for ever.
    pub patience: Option<Duration>,
    pub is_quiet: bool,
}

/// The record of a running job. A command that `is_inside` it waits through an outage, as the job itself does.
pub fn allocation(client: &mut Client, job: JobRef, is_inside: bool) -> Result<Grant> {
    let (context, request) =
        (format!("Unable to confirm allocation for job {job}"), Request::Allocation(job));
    match if is_inside { client.follow(request) } else { client.call(request) } {
        Ok(Reply::Granted(grant)) => Ok(*grant),
        Ok(_) => Err(client::Error::Unexpected.into()),
        Err(error) if is_inside => Err(Error::from(error)
            .during(context)
            .because("SLURM_JOB_ID names that job; unset it if the job is over")),
        Err(error) => Err(Error::from(error).during(context)),
    }
}

pub fn work_dir(chosen: Option<&Path>) -> Result<Bytes> {
    let folder = chosen.map_or_else(std::env::current_dir, std::path::absolute);
    Ok(folder.map_err(|cause| Error::new(format!("getcwd failed: {cause}")))?.as_os_str().into())
}

impl Plan {
    pub fn new(grant: &Grant, name: Text, tasks: Tasks) -> Self {
        let request = StepRequest {
            job: JobRef {
                tasks: grant.job.array.as_ref().map(|part| part.tasks.clone()),
                ..grant.job.family().into()
            },
            name,
            resources: Resources::default(),
            fit: StepFit::default(),
            parent: None,
            interactive: false,
            time_limit: None,
            immediate: false,
            tasks: Bytes::default(),
        };
        Self { request, tasks, patience: None, is_quiet: false }
    }

    /// Returns once the nodes have been told, and their supervisors are on their way to the doors.
    pub fn start(mut self, client: &mut Client, command: &str, grant: &Grant) -> Result<(Step, Doors)> {
        let nodes = grant.job.run.iter().flat_map(|run| run.allocation.node_names());
        let doors = Doors::open(client.site(), nodes)?;
        self.tasks.callback = Some(doors.callback.clone());
        self.request.tasks = frame::encode(&self.tasks).into();
        let tell = |message: std::fmt::Arguments| (!self.is_quiet).then(|| cli::note(command, message));
        let job = grant.job.id;
        let mut has_waited = false;
        let reply = match self.patience {
            Some(patience) => ask_until(client, self.request, Instant::now() + patience),
            None => ask(client, self.request, || {
                has_waited = true;
                tell(format_args!(
                    "Job {job} step creation temporarily disabled, retrying ({})",
                    headline::NODES_BUSY
                ));
            }),
        };
        let failed = |error| Error::from(error).during(format_args!("Unable to create step for job {job}"));
        let Reply::StepStarted(step) = reply.map_err(failed)? else {
            return Err(failed(client::Error::Unexpected));
        };
        if has_waited {
            tell(format_args!("Step created for StepId={job}.{}", step.id));
        }
        Ok((*step, doors))
    }
}

type Answer = std::result::Result<Reply, client::Error>;

fn ask(client: &mut Client, request: StepRequest, on_long_wait: impl FnOnce()) -> Answer {
    let mut reply = client.follow(Request::StartStep(Box::new(request)))?;
    let stays_silent =
        |socket| poll(&mut [PollFd::new(socket, PollFlags::POLLIN)], SHORT_WAIT_MILLIS) == Ok(0);
    if reply == Reply::Queued
        && !client.has_buffered()
        && client.socket().map(AsFd::as_fd).is_some_and(stays_silent)
    {
        on_long_wait();
    }
    while reply == Reply::Queued {
        reply = client.next_followed()?;
    }
    Ok(reply)
}

/// It never queues, so no step can start after the command has given up.
fn ask_until(client: &mut Client, request: StepRequest, deadline: Instant) -> Answer {
    loop {
        match client.call(Request::StartStep(Box::new(StepRequest { immediate: true, ..request.clone() }))) {
            Err(client::Error::Refused(refusal))
                if *refusal.headline == *headline::NODES_BUSY && Instant::now() < deadline =>
            {
                std::thread::sleep(IMMEDIATE_RETRY);
            }
            answer => return answer,
        }
    }
}
