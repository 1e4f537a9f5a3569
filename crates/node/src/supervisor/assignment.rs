//! What a supervisor was asked to do. A batch script is described like any other step's tasks.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::Context;
use muster_model::{Bytes, Fault, Identity, Job, NodeShare, Shared, StepId, StepShare, variables};
use muster_wire::frame;
use muster_wire::link::{Brief, Work};
use muster_wire::tasks::{Program, Route, Tasks};

use super::enclosure::Entrance;
use super::node_fault;
use super::owner::Owner;
use crate::host::Host;
use crate::messages::Launch;
use crate::spool::Spool;

pub struct Assignment<'h> {
    pub host: &'h Host,
    pub brief: Shared<Brief>,
    /// This node's position in the step's layout.
    pub position: usize,
    /// This node's part of the step. A batch script is the one rank of its step, and `Extern` has none.
    pub part: StepShare,
    pub tasks: Tasks,
    pub owner: Owner,
    pub controller: IpAddr,
    /// Its cgroup goes when this is dropped, which is after the step's end has been told.
    pub entrance: Entrance,
}

impl<'h> Assignment<'h> {
    pub fn new(host: &'h Host, spool: &Spool, launch: Launch) -> Result<Self, Fault> {
        let Launch { brief, work, controller } = launch;
        let (job, nodes) = (&brief.grant.job, &brief.step.layout.nodes);
        let position = nodes.iter().position(|part| part.share.node == host.node().name);
        let position = position.ok_or_else(|| job_fault(host, "the step has no part"))?;
        let mut part = nodes[position].clone();
        let unreadable = |error| job_fault(host, error);
        let tasks = match work {
            Work::Tasks(tasks) => frame::decode(&tasks).map_err(unreadable)?,
            Work::Script { script, inheritance } => {
                let path = spool.script(brief.key());
                let inheritance = frame::decode(&inheritance).map_err(unreadable)?;
                Owner::check(&job.owner).map_err(|error| job_fault(host, error))?;
                let stored = store(&path, &script, &job.owner);
                stored.with_context(|| path.display().to_string()).map_err(node_fault)?;
                part.ranks = vec![0];
                Tasks { inheritance, ..script_tasks(job, &path) }
            }
            Work::Extern => {
                part.ranks.clear();
                Tasks::default()
            }
        };
        let owner = Owner::new(&job.owner, tasks.inheritance.umask);
        let assignment =
            Self { host, brief, position, part, tasks, owner, controller, entrance: Entrance::Open };
        Ok(Self { entrance: Entrance::make(&assignment).map_err(node_fault)?, ..assignment })
    }

    /// What the whole job has on this node.
    pub fn job_share(&self) -> &NodeShare {
        let share = self.job().run.as_ref().and_then(|run| run.allocation.share_of(&self.part.share.node));
        share.unwrap_or(&self.part.share)
    }

    pub fn job(&self) -> &Job {
        &self.brief.grant.job
    }

    pub fn step(&self) -> StepId {
        self.brief.step.id
    }

    /// The step cannot start, and the node is not to blame.
    pub fn fault(&self, cause: impl Display) -> Fault {
        job_fault(self.host, cause)
    }
}

fn job_fault(host: &Host, cause: impl Display) -> Fault {
    Fault::Launch(format!("on {}: {cause:#}", host.node().name).into())
}

fn store(path: &Path, script: &[u8], owner: &Identity) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o500).open(path)?;
    file.write_all(script)?;
    fchown(&file, Some(owner.uid.0), None)
}

fn script_tasks(job: &Job, script: &Path) -> Tasks {
    let (origin, streams) = (&job.spec.origin, &job.spec.streams);
    let words = [Bytes::from(script.as_os_str())].into_iter().chain(origin.command.iter().skip(1).cloned());
    let output = variables::batch_output(job);
    Tasks {
        programs: vec![Program::plain(words)],
        work_dir: origin.work_dir.clone(),
        input: streams.input.clone().map_or(Route::Nowhere, file_route),
        error: file_route(streams.error.clone().unwrap_or_else(|| output.clone())),
        output: file_route(output),
        open_mode: streams.open_mode,
        ..Tasks::default()
    }
}

fn file_route(pattern: Bytes) -> Route {
    if *pattern == *b"/dev/null" || *pattern == *b"none" { Route::Nowhere } else { Route::File(pattern) }
}
