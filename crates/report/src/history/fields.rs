//! The fields of `sacct`.

use std::sync::LazyLock;

use muster_model::history::StepEntry;
use muster_model::usage::{self, Figure};
use muster_model::variables::batch_output;
use muster_model::{JobKind, Tres};
use muster_wire::query::{ColumnShape, Content};

use super::amounts;
use super::line::{self, Line};
use crate::field::Term;
use crate::value::Value;

type Getter = for<'a, 'r> fn(&Line<'a, 'r>) -> Value<'a>;

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: ColumnShape,
    /// Empty for a field of a feature that Muster lacks.
    about: &'static str,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Job(Getter),
    Both(Getter),
    Step(for<'a> fn(&'a StepEntry) -> Value<'a>),
    /// On a job's line it is the sum of its steps.
    Summed(Getter),
    Measured(Figure),
    /// What Slurm shows for a job and for a step when the feature is not in use.
    Unused(&'static str, &'static str),
}

const fn field(
    name: &'static str,
    width: i32,
    content: Content,
    about: &'static str,
    source: Source,
) -> Field {
    Field { name, shape: ColumnShape { width, content }, about, source }
}

const fn unused(name: &'static str, width: i32, job: &'static str, step: &'static str) -> Field {
    field(name, width, Content::Text, "", Source::Unused(job, step))
}

#[rustfmt::skip]
const OWN: &[Field] = {
    use Content::{Number, Text, Time, Word};
    use Source::{Both, Job, Step, Summed};
    &[
        field("Account", 10, Text, "account", Both(|l| (&l.job.spec.labels.account).into())),
        field("AdminComment", 15, Text, "an administrator's comment", Job(|l| (&l.job.spec.labels.admin_comment).into())),
        field("AllocCPUS", 10, Number, "CPUs that it has or had", Both(|l| l.allocated().get(&Tres::Cpu).into())),
        field("AllocNodes", 10, Number, "nodes that it has or had", Both(|l| l.allocated().get(&Tres::Node).into())),
        field("AllocTRES", 10, Word, "all that it has or had", Both(|l| amounts::tres(&l.allocated(), l.units).into())),
        field("AssocID", 7, Number, "id of its association", Both(|l| line::association(l.view, l.job).unwrap_or(0).into())),
        field("Cluster", 10, Word, "cluster", Both(|l| (&l.view.config.cluster_name).into())),
        field("Comment", 14, Text, "its owner's comment", Job(|l| (&l.job.spec.labels.comment).into())),
        field("Constraints", 19, Text, "features that it asked for", Job(|l| (&l.job.spec.resources.constraint).into())),
        field("CPUTime", 10, Number, "CPUs times elapsed time", Both(|l| amounts::long_span(l.cpu_seconds()).into())),
        field("CPUTimeRAW", 10, Number, "the same in seconds", Both(|l| l.cpu_seconds().into())),
        field("DBIndex", -21, Number, "a number that no other attempt has", Both(|l| (u64::from(l.job.id.0) << 32 | u64::from(l.job.attempt)).to_string().into())),
        field("DerivedExitCode", 15, Word, "the worst exit of its steps", Job(|l| l.derived_exit().into())),
        field("Elapsed", 10, Number, "how long it ran", Both(|l| l.elapsed().into())),
        field("ElapsedRaw", 10, Number, "the same in seconds", Both(|l| l.elapsed().0.into())),
        field("Eligible", 19, Time, "when it became free to start", Both(|l| Value::from(l.step.map(|step| step.started).or(l.entry.eligible()).or(l.row.begin())).or("Unknown"))),
        field("End", 19, Time, "end", Both(|l| Value::from(l.end()).or("Unknown"))),
        field("ExitCode", 8, Word, "exit code and signal", Both(|l| l.exit().into())),
        field("Extra", 14, Text, "the text of --extra", Job(|l| (&l.job.spec.labels.extra).into())),
        field("FailedNode", 8, Word, "the node whose failure ended it", Job(|l| l.failed_node().into())),
        field("GID", 6, Number, "owner's gid", Job(|l| l.job.owner.gid.0.into())),
        field("Group", 9, Text, "owner's group", Job(|l| (&l.job.owner.group).into())),
        field("JobID", -12, Word, "job, array task and step", Both(|l| l.id())),
        field("JobIDRaw", -12, Word, "the job's own number, and step", Both(|l| l.with_step_id(l.job.id.into()))),
        field("JobName", 10, Text, "name", Both(|l| l.step.map_or(&l.job.spec.name, |step| &step.name).into())),
        field("Layout", 9, Word, "how its tasks lay on its nodes", Step(|step| format!("{:?}", step.dealing).into())),
        field("Licenses", 10, Word, "licences that it asked for", Job(licenses)),
        field("NCPUS", 10, Number, "the same as AllocCPUS", Both(|l| l.allocated().get(&Tres::Cpu).into())),
        field("NNodes", 8, Number, "nodes that it had, or else asks for", Both(node_count)),
        field("NodeList", 15, Word, "nodes", Both(|l| l.nodes())),
        field("NTasks", 8, Number, "tasks", Step(|step| step.tasks.into())),
        field("Partition", 10, Word, "partition", Job(|l| l.partition())),
        field("Planned", 10, Number, "how long it waited while it was free to start", Job(|l| l.planned().into())),
        field("PlannedCPU", 10, Number, "that times the CPUs that it asked for", Job(|l| amounts::long_span(planned_cpu(l)).into())),
        field("PlannedCPURAW", 13, Number, "the same in seconds", Job(|l| planned_cpu(l).into())),
        field("Priority", 10, Number, "priority now, or at its start", Job(|l| l.priority().into())),
        field("QOS", 10, Text, "QOS", Job(|l| line::qos(&l.job.spec.labels.qos).into())),
        field("QOSRAW", 6, Number, "id of its QOS", Job(|l| l.view.snapshot.book.qos_of(&l.job.spec).map_or(0, |qos| qos.id).into())),
        field("Reason", 22, Word, "what keeps it waiting, other than its turn", Job(|l| Value::Text(line::reason(l.view, l.entry)))),
        field("ReqCPUS", 8, Number, "CPUs that it asked for", Both(|l| l.requested().get(&Tres::Cpu).into())),
        field("ReqMem", 10, Word, "memory that it asked for, in all", Job(|l| amounts::memory(l.requested().get(&Tres::Memory), l.units).into())),
        field("ReqNodes", 8, Number, "nodes that it asked for", Both(|l| l.requested().get(&Tres::Node).into())),
        field("ReqTRES", 10, Word, "all that it asked for", Job(|l| amounts::tres(&l.requested(), l.units).into())),
        field("Reservation", 20, Text, "reservation", Job(|l| l.reservation().into())),
        field("Restarts", 8, Number, "how often it had been requeued", Job(|l| l.job.restarts.into())),
        field("Start", 19, Time, "start", Both(|l| Value::from(l.start()).or(if l.job.end.is_some() { "None" } else { "Unknown" }))),
        field("State", 10, Word, "state", Both(state)),
        field("StdErr", 20, Text, "file for errors", Job(|l| l.row.stream(l.job.spec.streams.error.clone()))),
        field("StdIn", 20, Text, "file for input", Job(input)),
        field("StdOut", 20, Text, "file for output", Job(|l| l.row.stream(Some(batch_output(l.job))))),
        field("Submit", 19, Time, "submission", Both(|l| l.step.map_or(l.entry.submitted(), |step| step.started).into())),
        field("SubmitLine", 20, Text, "the command that submitted it", Job(|l| (&l.job.spec.origin.line).into())),
        field("Suspended", 10, Number, "how long its job was suspended", Both(|l| l.suspended().into())),
        field("SystemComment", 15, Text, "the cause of its end or hold, in words", Job(system_comment)),
        field("SystemCPU", 10, Word, "CPU time in the kernel", Summed(|l| amounts::cpu_time(l.cpu_micros()[1]).into())),
        field("Timelimit", 10, Word, "time limit", Job(|l| Value::from(l.time_limit()).or("Partition_Limit"))),
        field("TimelimitRaw", 10, Word, "the same in minutes", Job(minutes)),
        field("TotalCPU", 10, Word, "CPU time", Summed(|l| amounts::cpu_time(l.total_cpu_micros()).into())),
        field("UID", 6, Number, "owner's uid", Job(|l| l.job.owner.uid.into())),
        field("User", 9, Text, "owner", Job(|l| (&l.job.owner.user).into())),
        field("UserCPU", 10, Word, "CPU time outside the kernel", Summed(|l| amounts::cpu_time(l.cpu_micros()[0]).into())),
        field("WCKey", 10, Text, "wckey", Job(|l| (&l.job.spec.labels.wckey).into())),
        field("WorkDir", 20, Text, "working folder", Job(|l| (&l.job.spec.origin.work_dir).into())),
        unused("AveCPUFreq", 10, "", "0"),
        unused("BlockID", 16, "", ""),
        unused("ConsumedEnergy", 14, "0", "0"),
        unused("ConsumedEnergyRaw", 17, "0", "0"),
        unused("Container", 19, "", ""),
        unused("Flags", 19, "", ""),
        unused("McsLabel", 12, "", ""),
        unused("QOSREQ", 10, "", ""),
        unused("ReqCPUFreq", 10, "Unknown", "Unknown"),
        unused("ReqCPUFreqGov", 13, "Unknown", "Unknown"),
        unused("ReqCPUFreqMax", 13, "Unknown", "Unknown"),
        unused("ReqCPUFreqMin", 13, "Unknown", "Unknown"),
        unused("ReservationId", 8, "", ""),
        unused("SLUID", 14, "", ""),
        unused("WCKeyID", 10, "0", ""),
    ]
};

/// In the order of the names, which decides what a prefix stands for.
pub static ALL: LazyLock<Vec<Field>> = LazyLock::new(|| {
    let measured = usage::FIELDS.iter().map(|it| {
        field(
            it.name,
            it.width as i32,
            Content::Word,
            "measured use of a step's tasks",
            Source::Measured(it.figure),
        )
    });
    let mut all: Vec<Field> = OWN.iter().copied().chain(measured).collect();
    all.sort_by_key(|field| field.name.to_ascii_lowercase());
    all
});

/// For the manual.
pub fn glossary() -> Vec<Term> {
    let term = |field: &Field| Term {
        name: field.name,
        letter: None,
        about: Some(field.about).filter(|about| !about.is_empty()),
        absent: if let Source::Unused(job, _) = field.source { job } else { "" },
    };
    ALL.iter().map(term).collect()
}

impl Field {
    /// Whether a job's line needs its steps.
    pub fn sums_steps(&self) -> bool {
        matches!(self.source, Source::Summed(_))
    }

    pub fn value<'a>(&self, line: &Line<'a, '_>) -> Value<'a> {
        match (self.source, line.step) {
            (Source::Both(get) | Source::Summed(get), _) | (Source::Job(get), None) => get(line),
            (Source::Step(get), Some(step)) => get(step),
            (Source::Measured(figure), Some(step)) => {
                let spell = |quantity, amount| amounts::measured(figure, quantity, amount, line.units);
                step.usage.show(figure, |rank| step.node_of(rank), spell).into()
            }
            (Source::Unused(word, _), None) => line::verbatim(line.entry, self.name).unwrap_or(word).into(),
            (Source::Unused(_, word), Some(_)) => word.into(),
            _ => Value::Missing,
        }
    }
}

pub fn licenses<'a>(line: &Line<'a, '_>) -> Value<'a> {
    let asked = &line.job.spec.resources.licenses;
    Value::list(asked.iter().map(|license| format!("{}:{}", license.name, license.count)))
}

pub fn input<'a>(line: &Line<'a, '_>) -> Value<'a> {
    let given = line.row.stream(line.job.spec.streams.input.clone());
    if line.job.spec.kind == JobKind::Batch { given.or("/dev/null") } else { given }
}

pub fn system_comment<'a>(line: &Line<'a, '_>) -> Value<'a> {
    line.row.note().map(ToString::to_string).into()
}

fn node_count<'a>(line: &Line<'a, '_>) -> Value<'a> {
    if line.job.run.is_some() { line.allocated() } else { line.requested() }.get(&Tres::Node).into()
}

fn planned_cpu(line: &Line) -> u64 {
    line.entry.requested_cpus().saturating_mul(line.planned().0.into())
}

fn state<'a>(line: &Line<'a, '_>) -> Value<'a> {
    line.cancelled_by().map_or(line.state().name().into(), |uid| format!("CANCELLED by {uid}").into())
}

fn minutes<'a>(line: &Line<'a, '_>) -> Value<'a> {
    let minutes = line.time_limit().map(|limit| Value::limit(limit.finite().map(|span| span.0 / 60)));
    minutes.unwrap_or("Partition_Limit".into())
}
