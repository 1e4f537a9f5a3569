//! `sattach`: joining a step that is running already.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use muster_model::{IndexSet, JobRef, Step};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::request::{Reply, Request};

use super::doors::Doors;
use super::routes::Ends;
use super::session::{Manner, Session};
use super::sink::duplicate;
use super::step;
use crate::cli::values::number;
use crate::cli::{self, Command, Error, Operands, Result, Value, put, set};

const NAME: &str = "sattach";

type Opt = cli::Opt<Sattach>;

pub struct Sattach {
    manner: Manner,
    layout: bool,
}

pub static SATTACH: Command<Sattach> = Command {
    name: NAME,
    operand_names: "JOB.STEP",
    summary: "Shows a running step's output from now on, and passes input to it. Ctrl-C leaves the step running.",
    operands: Operands::Anywhere,
    variable_prefix: "SATTACH",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Opt] = &[
    Opt::new("label", "put the task's rank before each line", |o, _| set(&mut o.manner.label, true))
        .short('l'),
    Opt::new("output-filter", "show only this rank's output", |o, v| {
        put(&mut o.manner.filters[0], v.read(number)?)
    })
    .takes("RANK"),
    Opt::new("error-filter", "show only this rank's errors", |o, v| {
        put(&mut o.manner.filters[1], v.read(number)?)
    })
    .takes("RANK"),
    Opt::new("layout", "show where the tasks run, and do not attach", |o, _| set(&mut o.layout, true)),
    Opt::new("pty", "pass every key to a step that has a terminal", |o, _| set(&mut o.manner.terminal, true)),
    Opt::new("quiet", "show only errors of its own", |o, _| set(&mut o.manner.quiet, true)).short('Q'),
    Opt::no_effect("verbose", "there is nothing more to show").short('v'),
    Opt::refused("input-filter", "input goes to the tasks that srun --input chose").takes("RANK"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(NAME, || {
        let mut options = Sattach { manner: Manner { onlooker: true, ..Manner::of(NAME) }, layout: false };
        let wanted = step_named(&SATTACH.parse(&mut options, arguments)?)?;
        let mut client = Client::new();
        let job = step::allocation(&mut client, JobRef { step: None, ..wanted.clone() }, false)?.job;
        let doors = Doors::open(client.site(), job.run.iter().flat_map(|run| run.allocation.node_names()))?;
        let reply = client.call(Request::AttachStep(wanted, frame::encode(&doors.callback).into()));
        let Reply::StepStarted(step) =
            reply.map_err(|error| Error::from(error).during("Could not get job step info"))?
        else {
            return Err(client::Error::Unexpected.into());
        };
        if options.layout {
            return cli::print(layout(&step)).map(|()| ExitCode::SUCCESS);
        }
        let ends = Ends {
            input: Some(duplicate(io::stdin())?),
            output: duplicate(io::stdout())?,
            error: duplicate(io::stderr())?,
        };
        let mut session = Session::new(job.id, *step, doors, ends, options.manner)?;
        session.run()?;
        session.close()
    })
}

fn step_named(operands: &[OsString]) -> Result<JobRef> {
    let invalid = |error: Error| error.or_headline("Failed to parse job step");
    let [operand] = operands else { return Err(invalid(Error::cause("name one step, as in 12.0"))) };
    let wanted: JobRef = operand.parsed().map_err(invalid)?;
    match wanted.step {
        Some(muster_model::StepId::Numbered(_) | muster_model::StepId::Interactive) => Ok(wanted),
        _ => Err(invalid(Error::cause(format!(
            "{wanted} is not a step that srun started: write it as in 12.0"
        )))),
    }
}

fn layout(step: &Step) -> String {
    let (layout, names) = (&step.layout, muster_model::hostlist::compress(step.layout.node_names()));
    let nodes = layout.nodes.iter().zip(0..).map(|(part, position): (_, u32)| {
        let ranks: IndexSet = part.ranks.iter().copied().collect();
        format!("\tNode {position} ({}), {} task(s): {ranks}\n", part.share.node, part.ranks.len())
    });
    let head =
        format!("Job step layout:\n\t{} tasks, {} nodes ({names})\n\n", layout.tasks(), layout.nodes.len());
    head + &nodes.collect::<String>()
}
