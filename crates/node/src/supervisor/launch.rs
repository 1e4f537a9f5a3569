//! Starting a step's tasks.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use muster_model::{Bytes, Fault, StepId, variables};
use muster_wire::tasks::{Route, Stream};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit};

use super::assignment::Assignment;
use super::environment::{Environment, OOM_KILL_STEP};
use super::files::{self, Files};
use super::mpi::Mpi;
use super::output::Tap;
use super::owner::Owner;
use super::pins::Pins;
use super::process::{Limit, Process, THIS_PROGRAM};
use super::running::Supervisor;
use super::{login, node_fault, task_epilogs, terminal};

const RESOURCES: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// A task's standard input, output and error. `None` is /dev/null.
type Ends = [Option<Rc<File>>; 3];

/// What the tasks on this node have in common.
struct Common<'a> {
    environment: Environment,
    work_dir: CString,
    limits: Vec<Limit>,
    pins: Pins<'a>,
    /// What to run before each task's own words.
    prologs: Vec<Bytes>,
    /// The programs that have been looked for, by name.
    programs: HashMap<Bytes, CString>,
}

impl<'a> Supervisor<'a> {
    /// Every stream is opened before any task starts, so that a bad path runs nothing.
    pub fn launch(&mut self) -> Result<(), Fault> {
        let assignment = self.assignment;
        let fault = |error| assignment.fault(error);
        if let Some(callback) = &assignment.tasks.callback {
            let called = self.audience.call_srun(callback, assignment);
            called.map_err(|error| assignment.fault(format_args!("cannot reach srun: {error}")))?;
        }
        Owner::check(&assignment.job().owner).map_err(fault)?;
        if assignment.step() == StepId::Extern {
            return self.prepare_node();
        }
        self.enter_private_dirs()?;
        // While few files are open, since the session may allow few and needs some itself.
        let session_limit = self.open_session().map_err(|error| assignment.fault(error))?;
        let mut files = Files::new(assignment);
        let ranks = &assignment.part.ranks;
        let ends = ranks.iter().map(|&rank| self.connect(rank, &mut files)).collect::<Result<Vec<_>, _>>()?;
        let mut common = self.prepare_tasks(session_limit)?;
        self.set_clocks();
        self.mpi = Mpi::offer(assignment, &mut common.environment).map_err(fault)?;
        for (local_id, (&rank, ends)) in ranks.iter().zip(ends).enumerate() {
            let started = self.start_task(rank, local_id, ends, &mut common);
            started.map_err(|error| assignment.fault(format_args!("cannot start task {rank}: {error}")))?;
        }
        Ok(())
    }

    fn prepare_tasks(&mut self, session_limit: Option<Limit>) -> Result<Common<'a>, Fault> {
        let assignment = self.assignment;
        let mut environment = environment(assignment).map_err(|error| assignment.fault(error))?;
        let is_spared = match assignment.step() {
            StepId::Batch => environment.get(OOM_KILL_STEP) == Some(b"0"),
            _ => assignment.tasks.outlives_oom,
        };
        self.watch_memory(is_spared).map_err(node_fault)?;
        Ok(Common {
            pins: Pins::plan(assignment, &mut environment).map_err(|error| assignment.fault(error))?,
            environment,
            work_dir: self.work_dir().map_err(|error| assignment.fault(error))?,
            limits: limits(assignment, session_limit),
            prologs: task_epilogs::prolog_words(assignment),
            programs: HashMap::new(),
        })
    }

    fn start_task(
        &mut self,
        rank: u32,
        local_id: usize,
        ends: Ends,
        common: &mut Common<'_>,
    ) -> io::Result<()> {
        let assignment = self.assignment;
        let words = assignment.tasks.command(rank).filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| io::Error::other("No executable program specified for this task"))?;
        let mut environment = common.environment.clone();
        environment.set_all(variables::task_variables(rank, local_id));
        let _pmi_socket = self.mpi.admit(rank, &mut environment)?;
        let pin = common.pins.of_task(local_id, assignment, &mut environment);
        let program = common.program(&words[0], assignment)?;
        let arguments = common.prologs.iter().chain(&words).map(|word| CString::new(&**word));
        if let (Some(errors), account @ [_, ..]) =
            (&ends[2], common.pins.account(local_id, assignment).as_bytes())
        {
            assignment.owner.act(|| (&**errors).write_all(account))?;
        }
        let process = Process {
            arguments: &arguments.collect::<Result<Vec<_>, _>>()?,
            work_dir: &common.work_dir,
            streams: ends.each_ref().map(|end| end.as_ref().map(|file| file.as_fd())),
            has_terminal: assignment.tasks.terminal.is_some() && rank == 0,
            limits: &common.limits,
            pin,
            ..Process::of(assignment, &program, &environment)
        };
        let started = process.start()?;
        self.add_task(started.pid, rank);
        self.epilogs.owe(started.pid, assignment, environment, &common.work_dir);
        if let Some((call, errno)) = started.failure {
            let cause = format!("{call}(): {}: {}", words[0].lossy(), errno.desc());
            self.say(&cause);
            if assignment.step() == StepId::Batch {
                self.report.fault =
                    Some(assignment.fault(format_args!("{cause}; check the script's #! line")));
            }
        }
        Ok(())
    }

    /// As in Slurm, a step whose folder is not on this node runs in /tmp, and says so.
    fn work_dir(&mut self) -> io::Result<CString> {
        let folder = &self.assignment.tasks.work_dir;
        let Err(error) = self.assignment.owner.act(|| files::may_use(&folder.as_path().join("."))) else {
            return Ok(CString::new(&**folder)?);
        };
        self.say(&format!("couldn't chdir to `{}': {error}: going to /tmp instead", folder.lossy()));
        Ok(c"/tmp".into())
    }

    fn connect(&mut self, rank: u32, files: &mut Files<'_>) -> Result<Ends, Fault> {
        let (assignment, tasks) = (self.assignment, &self.assignment.tasks);
        let fault = |error| assignment.fault(format_args!("cannot connect task {rank}: {error}"));
        if tasks.terminal.is_some() {
            return if rank == 0 { self.connect_terminal().map_err(fault) } else { Ok(Ends::default()) };
        }
        let mut connect = |route: &Route, stream| match route {
            Route::File(pattern) => {
                let file = files.output(pattern, rank)?;
                if stream == Stream::Error {
                    self.log.get_or_insert_with(|| file.clone());
                }
                let is_tapped = tasks.label || (tasks.unbuffered && stream == Stream::Output);
                if is_tapped { self.tap(rank, stream, Some(file)).map_err(fault) } else { Ok(Some(file)) }
            }
            _ if is_sruns(route, rank) => self.tap(rank, stream, None).map_err(fault),
            _ => Ok(None),
        };
        // Errors first, so that a complaint about the other streams has somewhere to go.
        let error = connect(&tasks.error, Stream::Error)?;
        let output = connect(&tasks.output, Stream::Output)?;
        // One file gets the two streams in the order in which the task wrote them.
        let error = if matches!(tasks.error, Route::File(_)) && tasks.error == tasks.output {
            output.clone()
        } else {
            error
        };
        let input = match &tasks.input {
            Route::File(pattern) => Some(Rc::new(files.input(pattern, rank)?)),
            route if is_sruns(route, rank) => Some(self.feed(rank).map_err(fault)?),
            _ => None,
        };
        Ok([input, output, error])
    }

    fn connect_terminal(&mut self) -> io::Result<Ends> {
        let (master, slave) = self.assignment.owner.act(|| terminal::open(self.assignment.tasks.terminal))?;
        let (master, slave) = (Rc::new(master), Some(Rc::new(slave)));
        self.terminal = Rc::downgrade(&master);
        self.inputs.add(0, master.clone());
        self.outputs.add(Tap { rank: 0, stream: Stream::Output, source: master, file: None });
        Ok([slave.clone(), slave.clone(), slave])
    }

    /// The task's end of a stream that the supervisor reads.
    fn tap(&mut self, rank: u32, stream: Stream, file: Option<Rc<File>>) -> io::Result<Option<Rc<File>>> {
        let (source, end) = if self.assignment.tasks.unbuffered && stream == Stream::Output {
            self.assignment.owner.act(|| terminal::open(None))?
        } else {
            let (source, end) = self.pipe()?;
            (unblocked(source)?, end.into())
        };
        self.outputs.add(Tap { rank, stream, source: Rc::new(source), file });
        Ok(Some(Rc::new(end)))
    }

    /// The task's end of a stream that the supervisor writes.
    fn feed(&mut self, rank: u32) -> io::Result<Rc<File>> {
        let (end, sink) = self.pipe()?;
        self.inputs.add(rank, Rc::new(unblocked(sink)?));
        Ok(Rc::new(end.into()))
    }

    /// It is given to the owner, who could otherwise not open it again as /dev/stdout.
    fn pipe(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        std::os::unix::fs::fchown(&reader, Some(self.assignment.job().owner.uid.0), None)?;
        Ok((reader, writer))
    }
}

impl Common<'_> {
    fn program(&mut self, name: &Bytes, assignment: &Assignment<'_>) -> io::Result<CString> {
        if !self.prologs.is_empty() {
            return Ok(THIS_PROGRAM.into());
        }
        if name.contains(&b'/') {
            return Ok(CString::new(&**name)?);
        }
        if let Some(found) = self.programs.get(name) {
            return Ok(found.clone());
        }
        let search_path = self.environment.get("PATH").unwrap_or(&assignment.tasks.search_path);
        let work_dir = Bytes::from(self.work_dir.as_bytes());
        let work_dir: &Path = work_dir.as_path();
        let found = assignment.owner.act(|| files::find_program(name, search_path, work_dir))?;
        Ok(self.programs.entry(name.clone()).or_insert(found).clone())
    }
}

fn is_sruns(route: &Route, rank: u32) -> bool {
    *route == Route::Srun || *route == Route::Task(rank)
}

fn unblocked(end: OwnedFd) -> io::Result<File> {
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(end.into())
}

fn environment(assignment: &Assignment<'_>) -> io::Result<Environment> {
    let inheritance = &assignment.tasks.inheritance;
    let mut environment = Environment::parse(&inheritance.environment);
    if inheritance.login_environment {
        login::environment(assignment)?.iter().for_each(|(name, value)| environment.set_default(name, value));
    }
    environment.describe(assignment);
    Ok(environment)
}

/// The submitter's soft limits, as far as the node's hard ones allow, where they differ from the daemon's.
/// `of_session` stands in for the daemon's own.
fn limits(assignment: &Assignment<'_>, of_session: Option<Limit>) -> Vec<Limit> {
    let (inheritance, allowed) =
        (&assignment.tasks.inheritance, &assignment.host.config.launch.propagate_limits);
    let wanted = inheritance
        .limits
        .iter()
        .filter(|limit| inheritance.limits_chosen || allowed.contains(&&*limit.name));
    let changes = wanted.filter_map(|limit| {
        let &(_, resource) = RESOURCES.iter().find(|(name, _)| **name == *limit.name)?;
        let instead = of_session.filter(|limit| limit.0 == resource).map(|(_, soft, hard)| (soft, hard));
        let (soft, hard) = instead.or_else(|| getrlimit(resource).ok())?;
        (limit.soft.min(hard) != soft).then_some((resource, limit.soft.min(hard), hard))
    });
    of_session.into_iter().chain(changes).collect()
}
