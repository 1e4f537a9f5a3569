//! What `srun` and the supervisors of its step say to each other.
//!
//! `srun` listens and each supervisor dials it, so a running step needs neither daemon.

mod channel;

pub use channel::Channel;
use minicbor::{Decode, Encode};
use muster_model::binding::Bindings;
use muster_model::{
    Bytes, Exit, Fault, IndexSet, Inheritance, MpiType, OpenMode, Resources, Seconds, StepId, Text, Usage,
};

use crate::mpi;

/// What a step runs, and where its streams go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Tasks {
    /// A batch script has nobody to call.
    #[n(0)]
    pub callback: Option<Callback>,
    /// The first that names a rank is that rank's.
    #[n(1)]
    pub programs: Vec<Program>,
    #[n(2)]
    pub work_dir: Bytes,
    #[n(3)]
    pub inheritance: Inheritance,
    /// Where to look for a program if the tasks get no `PATH`.
    #[n(4)]
    pub search_path: Bytes,
    /// The options that were given for the step, for its variables.
    #[n(5)]
    pub resources: Resources,
    #[n(6)]
    pub input: Route,
    #[n(7)]
    pub output: Route,
    #[n(8)]
    pub error: Route,
    #[n(9)]
    pub open_mode: Option<OpenMode>,
    #[n(10)]
    pub label: bool,
    #[n(11)]
    pub unbuffered: bool,
    /// `--pty`: task 0 gets a terminal of this size.
    #[n(12)]
    pub terminal: Option<Window>,
    #[n(13)]
    pub preserve_environment: bool,
    /// Unset, MpiDefault decides, and without that every protocol is offered.
    #[n(14)]
    pub mpi: Option<MpiType>,
    #[n(15)]
    pub bindings: Bindings,
    /// `--oom-kill-step=0`.
    #[n(16)]
    pub outlives_oom: bool,
    /// `--task-prolog`.
    #[n(17)]
    pub prolog: Option<Bytes>,
    #[n(18)]
    pub epilog: Option<Bytes>,
}

/// How to reach `srun` or `sattach`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Callback {
    /// An abstract Unix socket, for supervisors on the same host.
    #[n(0)]
    pub socket: Text,
    /// An address or a name. A loopback address stands for the controller's host.
    #[n(1)]
    pub host: Text,
    /// `None` if every node is known to be on the same host.
    #[n(2)]
    pub port: Option<u16>,
    /// Both ends of a TCP connection prove that they hold this.
    #[n(3)]
    pub secret: Bytes,
    /// It is `sstat`, and is sent a [`Reading`].
    #[n(4)]
    pub wants_usage: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Program {
    /// `None` is every rank.
    #[n(0)]
    pub ranks: Option<IndexSet>,
    #[n(1)]
    pub words: Vec<Word>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Word {
    #[n(0)]
    Plain(#[n(0)] Bytes),
    /// From a `--multi-prog` file: `%t` is the rank, and `%o` its position among the program's ranks.
    #[n(1)]
    Pattern(#[n(0)] Text),
}

/// The other end of one of the tasks' standard streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum Route {
    #[default]
    #[n(0)]
    Nowhere,
    #[n(1)]
    Srun,
    /// `srun` for this rank, and nowhere for the others.
    #[n(2)]
    Task(#[n(0)] u32),
    /// A file name pattern, opened on the node.
    #[n(3)]
    File(#[n(0)] Bytes),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Window {
    #[n(0)]
    pub rows: u16,
    #[n(1)]
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Stream {
    #[n(0)]
    Output,
    #[n(1)]
    Error,
}

/// A supervisor's first message.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Greeting {
    /// The node's position in the step's layout.
    #[n(0)]
    pub node: u32,
    /// The site's settings come from here, because `srun` does not parse slurm.conf.
    #[n(1)]
    pub kill_wait: Seconds,
    #[n(2)]
    pub wait_time: Seconds,
    #[n(3)]
    pub kill_on_bad_exit: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ToSrun {
    #[n(0)]
    Hello(#[n(0)] Greeting),
    /// From one rank. It ends at the end of a line wherever tasks could otherwise garble each other's.
    #[n(1)]
    Output(#[n(0)] u32, #[n(1)] Stream, #[n(2)] Bytes),
    /// A line of the supervisor's own, for standard error.
    #[n(2)]
    Notice(#[n(0)] Text),
    /// The last input has reached the tasks, and whether any of them could take more.
    #[n(3)]
    InputTaken(#[n(0)] bool),
    #[n(4)]
    Exited(#[n(0)] Vec<(u32, Exit)>),
    /// The controller is ending the step.
    #[n(5)]
    Stopping,
    /// The last message: no process of the step is left on the node.
    #[n(6)]
    Done(#[n(0)] Option<Fault>),
    #[n(7)]
    Mpi(#[n(0)] mpi::Request),
    #[n(8)]
    Usage(#[n(0)] Box<Reading>),
}

/// What a running step has used so far on one node.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reading {
    #[n(0)]
    pub step: StepId,
    #[n(1)]
    pub node: Text,
    #[n(2)]
    pub usage: Usage,
    #[n(3)]
    pub pids: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ToSupervisor {
    /// No more may be sent until [`ToSrun::InputTaken`], so input that nobody reads never blocks a signal.
    #[n(0)]
    Input(#[n(0)] Bytes),
    #[n(1)]
    EndOfInput,
    #[n(2)]
    Signal(#[n(0)] i32),
    /// This signal now, and SIGKILL after KillWait.
    #[n(3)]
    Terminate(#[n(0)] i32),
    #[n(4)]
    Resize(#[n(0)] Window),
    #[n(5)]
    Mpi(#[n(0)] mpi::Reply),
}

impl Program {
    pub fn plain(words: impl IntoIterator<Item = Bytes>) -> Self {
        Self { ranks: None, words: words.into_iter().map(Word::Plain).collect() }
    }
}

impl Tasks {
    /// The command line of one task.
    pub fn command(&self, rank: u32) -> Option<Vec<Bytes>> {
        let names = |program: &&Program| program.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank));
        let program = self.programs.iter().find(names)?;
        let offset = || match &program.ranks {
            Some(ranks) => ranks.iter().take_while(|&other| other < rank).count() as u32,
            None => rank,
        };
        let fill = |word: &Word| match word {
            Word::Plain(bytes) => bytes.clone(),
            Word::Pattern(text) => {
                text.replace("%t", &rank.to_string()).replace("%o", &offset().to_string()).into_bytes().into()
            }
        };
        Some(program.words.iter().map(fill).collect())
    }
}

/// Adds `text` to `labelled`, each line ended and led by the rank, which is padded to the widest of `tasks`.
pub fn label_lines(labelled: &mut Vec<u8>, text: &[u8], rank: u32, tasks: u32) {
    let width = tasks.saturating_sub(1).max(1).ilog10() as usize + 1;
    let label = format!("{rank:width$}: ");
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        labelled.extend(label.as_bytes());
        labelled.extend(line);
    }
    if text.last().is_some_and(|&last| last != b'\n') {
        labelled.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_line_up_and_end_the_last_line() {
        let mut labelled = Vec::new();
        label_lines(&mut labelled, b"a\n\nb", 7, 11);
        label_lines(&mut labelled, b"c\n", 7, 10);
        assert_eq!(labelled, b" 7: a\n 7: \n 7: b\n7: c\n");
    }
}
