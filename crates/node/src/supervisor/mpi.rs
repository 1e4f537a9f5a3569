//! Offering PMI and PMIx to a step's tasks, and carrying what they exchange to and from `srun`.

use std::ffi::CString;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use muster_model::{Exit, MpiType, StepId};
use muster_wire::mpi::{Group, MOST_FENCE_BYTES, Reply, Request};
use muster_wire::tasks::{Callback, ToSrun};
use nix::unistd::Pid;

use super::assignment::Assignment;
use super::audience::SRUN;
use super::environment::Environment;
use super::process::{Process, THIS_PROGRAM};
use super::running::{Source, Supervisor, Watches};
use crate::mpi::pmi::Pmi;
use crate::mpi::pmix::{ADDRESS_VARIABLES, Pmix, SERVER_VARIABLES};
use crate::mpi::world::{Node, World};

/// With [`ADDRESS_VARIABLES`], what a step or job must not inherit from a task that started it.
const VARIABLES: [&str; 9] = [
    "PMI_FD",
    "PMI_JOBID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_GDS_MODULE",
    "PMIX_HOSTNAME",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_SECURITY_MODE",
];

#[derive(Default)]
pub struct Mpi {
    pmi: Option<Pmi>,
    pmix: Pmix,
    /// What it takes to start the PMIx server, until that is done.
    unstarted: Option<(Rc<World>, Environment)>,
    /// The PMIx server's scratch folder.
    folder: Option<PathBuf>,
    gathered: Vec<u8>,
    abort_code: Option<u8>,
}

#[derive(Clone, Copy)]
pub enum Caller {
    /// By its local id.
    PmiTask(usize),
    Pmix,
}

impl Mpi {
    /// Adds the variables that all tasks share.
    pub fn offer(assignment: &Assignment<'_>, environment: &mut Environment) -> io::Result<Self> {
        let is_ours =
            |name: &[u8]| VARIABLES.iter().chain(&ADDRESS_VARIABLES).any(|it| it.as_bytes() == name);
        environment.remove_where(|name| name.starts_with(b"PMI") && is_ours(name));
        let (mut mpi, tasks) = (Self::default(), &assignment.tasks);
        let (Some(callback), StepId::Numbered(_)) = (&tasks.callback, assignment.step()) else {
            return Ok(mpi);
        };
        // A program that is typed into a shell would wait for ranks that never start.
        let on_terminal = tasks.terminal.map(|_| MpiType::None);
        let chosen = tasks.mpi.or(assignment.host.config.launch.mpi_default).or(on_terminal);
        let world = || Rc::new(world(assignment, callback));
        match chosen {
            Some(MpiType::None) => {}
            Some(MpiType::Pmi2) => mpi.offer_pmi(world(), environment),
            Some(MpiType::Pmix) => mpi.offer_pmix(world(), environment)?,
            None => mpi.offer_both(world(), environment),
        }
        Ok(mpi)
    }

    /// Nobody has asked, so nothing here may fail the step.
    fn offer_both(&mut self, world: Rc<World>, environment: &mut Environment) {
        if let Err(error) = self.offer_pmix(world.clone(), environment) {
            tracing::warn!("cannot offer PMIx to {}: {error}", world.id);
        }
        // A lone MPICH rank needs no server, and without one its task can start any number of them.
        if world.size() > 1 {
            self.offer_pmi(world, environment);
        }
    }

    fn offer_pmi(&mut self, world: Rc<World>, environment: &mut Environment) {
        environment.set("PMI_JOBID", &*world.id);
        environment.set("PMI_SIZE", world.size().to_string());
        self.pmi = Some(Pmi::new(world));
    }

    fn offer_pmix(&mut self, world: Rc<World>, environment: &mut Environment) -> io::Result<()> {
        let (pmix, address) = Pmix::listen(&world)?;
        (self.pmix, self.unstarted) = (pmix, Some((world.clone(), environment.clone())));
        ADDRESS_VARIABLES.iter().for_each(|name| environment.set(name, &address));
        environment.set("PMIX_NAMESPACE", &*world.namespace);
        environment.set("PMIX_HOSTNAME", &*world.here().name);
        environment.set("PMIX_GDS_MODULE", "hash");
        environment.set("PMIX_SECURITY_MODE", "native");
        Ok(())
    }

    /// Adds the next task's own variables. Hold the result until that task has started, and no longer.
    pub fn admit(&mut self, rank: u32, environment: &mut Environment) -> io::Result<Option<OwnedFd>> {
        if self.unstarted.is_some() {
            environment.set("PMIX_RANK", rank.to_string());
        }
        let Some(pmi) = &mut self.pmi else { return Ok(None) };
        let socket = pmi.connect()?;
        environment.set("PMI_RANK", rank.to_string());
        environment.set("PMI_FD", socket.as_raw_fd().to_string());
        Ok(Some(socket))
    }

    pub fn watch<'a>(&'a self, watches: &mut Watches<'a>) {
        for (task, socket, events) in self.pmi.iter().flat_map(Pmi::interests) {
            watches.add(socket, events, Source::Mpi(Caller::PmiTask(task)));
        }
        if let Some((socket, events)) = self.pmix.interest() {
            watches.add(socket, events, Source::Mpi(Caller::Pmix));
        }
    }

    /// The process that is not killed with the tasks, so that it can clean up after them.
    pub fn survivor(&self) -> Option<Pid> {
        self.pmix.process()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pmix.deadline()
    }

    fn start_pmix(&mut self, assignment: &Assignment<'_>) -> io::Result<()> {
        let Some((world, environment)) = self.unstarted.take() else { return Ok(()) };
        self.pmix.start(&world, |streams| {
            let folder = self.folder.insert(make_folder(assignment, &world)?);
            spawn_server(assignment, environment, folder, streams)
        })
    }
}

impl Supervisor<'_> {
    pub fn serve_mpi(&mut self, caller: Caller) {
        let requests = match caller {
            Caller::PmiTask(task) => self.mpi.pmi.as_mut().map(|pmi| pmi.serve(task)).unwrap_or_default(),
            Caller::Pmix => {
                self.start_pmix();
                self.mpi.pmix.serve()
            }
        };
        self.pass_on(requests);
    }

    pub fn heed_mpi(&mut self, reply: Reply) {
        match reply {
            Reply::Gathered(piece) if self.mpi.gathered.len() + piece.len() > MOST_FENCE_BYTES => self.kill(),
            Reply::Gathered(piece) => self.mpi.gathered.extend_from_slice(&piece),
            Reply::Fenced(group) => self.finish_fence(group),
            Reply::Wanted(rank) => {
                self.start_pmix();
                if !self.mpi.pmix.tell(&reply) {
                    self.pass_on(vec![Request::Supply(rank, None)]);
                }
            }
            Reply::Fetched(..) => drop(self.mpi.pmix.tell(&reply)),
            Reply::Abort(code) => {
                self.mpi.abort_code = Some(code);
                self.kill();
            }
        }
    }

    /// Lets the PMIx server go once the tasks are gone, and kills it if it stays.
    pub fn settle_mpi(&mut self) {
        if self.tasks.is_empty() {
            let last_words = self.mpi.pmix.serve();
            self.pass_on(last_words);
            self.mpi.pmix.dismiss();
        }
        if self.mpi.deadline().is_some_and(|until| Instant::now() >= until) {
            self.mpi.pmix = Pmix::Absent;
            self.sweep();
        }
    }

    /// When no process is left.
    pub fn conclude_mpi(&mut self) {
        self.report.exit = self.mpi.abort_code.map_or(self.report.exit, Exit::Code);
        let Some(folder) = self.mpi.folder.take() else { return };
        match self.assignment.owner.act(|| std::fs::remove_dir_all(&folder)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
            _ => {}
        }
    }

    fn finish_fence(&mut self, group: Group) {
        let gathered = std::mem::take(&mut self.mpi.gathered);
        if let (Group::Pmi, Some(pmi)) = (&group, &mut self.mpi.pmi) {
            let requests = pmi.release(&gathered);
            return self.pass_on(requests);
        }
        self.mpi.pmix.tell(&Reply::Gathered(gathered.into()));
        self.mpi.pmix.tell(&Reply::Fenced(group));
    }

    /// A failure closes the socket, so the tasks that called it fail in their turn.
    fn start_pmix(&mut self) {
        if let Err(error) = self.mpi.start_pmix(self.assignment) {
            self.say(&format!("cannot serve PMIx on {}: {error}", self.assignment.host.node().name));
        }
        self.has_children |= self.mpi.survivor().is_some();
    }

    fn pass_on(&mut self, requests: Vec<Request>) {
        for request in requests {
            match request {
                Request::Complaint(line) => self.say(&line),
                request => self.audience.tell(SRUN, &ToSrun::Mpi(request)),
            }
        }
    }
}

fn world(assignment: &Assignment<'_>, callback: &Callback) -> World {
    let id = format!("{}.{}", assignment.job().id, assignment.step());
    let password = blake3::Hash::from(blake3::derive_key("muster PMIx namespace", &callback.secret));
    let nodes = assignment.brief.step.layout.nodes.iter();
    World {
        namespace: format!("muster.{id}.{}", &password.to_hex()[..32]).into(),
        id: id.into(),
        nodes: nodes.map(|part| Node { name: part.share.node.clone(), ranks: part.ranks.clone() }).collect(),
        position: assignment.position as u32,
    }
}

fn make_folder(assignment: &Assignment<'_>, world: &World) -> io::Result<PathBuf> {
    let (host, unique) = (assignment.host, u64::from_ne_bytes(muster_wire::random()?));
    let folder = host.config.launch.tmp_fs.expand(host.node()).join(format!("pmix.{}.{unique:x}", world.id));
    let made = assignment.owner.act(|| DirBuilder::new().mode(0o700).create(&folder));
    made.map_err(|error| io::Error::other(format!("TmpFS: {}: {error}", folder.display())))?;
    Ok(folder)
}

/// It has the tasks' environment, and so finds the libpmix that they find.
fn spawn_server(
    assignment: &Assignment<'_>,
    mut environment: Environment,
    folder: &Path,
    [input, output]: [BorrowedFd<'_>; 2],
) -> io::Result<Pid> {
    SERVER_VARIABLES.iter().for_each(|(name, value)| environment.set(name, value));
    let folder = CString::new(folder.as_os_str().as_encoded_bytes())?;
    let process = Process {
        arguments: &[c"slurmd".into(), c"--serve-pmix".into(), folder],
        streams: [Some(input), Some(output), None],
        ..Process::of(assignment, THIS_PROGRAM, &environment)
    };
    let started = process.start()?;
    started
        .failure
        .map_or(Ok(started.pid), |(call, errno)| Err(io::Error::other(format!("{call}(): {errno}"))))
}
