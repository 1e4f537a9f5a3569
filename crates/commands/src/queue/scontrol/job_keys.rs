//! The keys of `scontrol update JobId=`.

use muster_model::{Bytes, Dependency, GresScope, Memory, ParseError, Seconds, Sharing, Text, TimeLimit};
use muster_wire::request::JobChange::{self, *};

use super::update::{Pair, unsupported};
use super::{abbreviates, suggesting};
use crate::cli::{Entry, Error, Result, Status, values, when};

type Parsed<T> = std::result::Result<T, ParseError>;
type Reader = fn(&str) -> Parsed<JobChange>;

#[derive(Debug, PartialEq, Eq)]
pub enum Edit {
    Change(JobChange),
    Hold,
}

/// A key may be cut short to three letters. Of several that begin so, the first is meant.
static KEYS: &[(&[&str], &str, Reader)] = &[
    (&["TimeLimit"], "the limit, or +TIME or -TIME", time_limit),
    (&["TimeMin"], "the shortest limit that will do", |v| Ok(TimeMin(v.parse::<TimeLimit>()?.finite()))),
    (&["Name", "JobName"], "the name", |v| Ok(Name(v.into()))),
    (&["Comment"], "any text", |v| Ok(Comment(text(v)))),
    (&["Partition"], "one partition or several", |v| values::list(v).map(Partitions)),
    (&["Nice"], "how far to lower the priority", |v| values::nice(v).map(Nice)),
    (&["Priority"], "a priority set by hand; 0 holds the job", |v| values::priority(v).map(Priority)),
    (&["SiteFactor"], "what an operator adds to the priority", |v| values::nice(v).map(SiteFactor)),
    (&["StartTime", "EligibleTime"], "the earliest start", |v| optional(v, when::moment).map(Begin)),
    (&["Dependency"], "what to wait for", |v| {
        let dependency: Dependency = v.parse()?;
        Ok(JobChange::Dependency((!dependency.conditions.is_empty()).then(|| dependency.into())))
    }),
    (&["Deadline"], "the latest end", |v| optional(v, when::moment).map(Deadline)),
    (&["ArrayTaskThrottle"], "how many tasks may run at once; 0 is any", |v| {
        Ok(ArrayThrottle(Some(values::number(v)?).filter(|&most| most > 0)))
    }),
    (&["Requeue"], "whether it may run again", |v| flag(v).map(Requeue)),
    (&["Account"], "the account", |v| Ok(Account(text(v)))),
    (&["QOS"], "the quality of service", |v| Ok(Qos(text(v)))),
    (&["WCKey"], "the wckey", |v| Ok(Wckey(text(v)))),
    (&["ReservationName", "Reservation"], "the reservation to run in", |v| {
        Ok(JobChange::Reservation(text(v)))
    }),
    (&["MailUser"], "whom to tell", |v| Ok(MailUser(text(v)))),
    (&["MailType"], "what to tell of", |v| values::mail_types(v).map(MailTypes)),
    (&["NumNodes", "ReqNodes"], "MIN[-MAX] nodes", |v| values::node_range(v).map(Nodes)),
    (&["NumTasks", "ReqProcs"], "the number of tasks", |v| values::count(v).map(Tasks)),
    (&["CPUsPerTask"], "CPUs for each task", |v| values::count(v).map(CpusPerTask)),
    (&["TasksPerNode"], "tasks on each node", |v| values::count(v).map(TasksPerNode)),
    (&["MinCPUsNode"], "the fewest CPUs on each node", |v| values::count(v).map(MinCpusPerNode)),
    (&["MinMemoryNode"], "memory on each node", |v| Ok(JobChange::Memory(Memory::PerNode(v.parse()?)))),
    (&["MinMemoryCPU"], "memory for each CPU", |v| Ok(JobChange::Memory(Memory::PerCpu(v.parse()?)))),
    (&["MinTmpDiskNode"], "temporary disk on each node", |v| v.parse().map(TmpDisk)),
    (&["OverSubscribe", "Shared"], "yes to share CPUs, no for whole nodes", |v| {
        Ok(JobChange::Sharing(if flag(v)? { Sharing::Oversubscribe } else { Sharing::Exclusive }))
    }),
    (&["Contiguous"], "whether its nodes are neighbours", |v| flag(v).map(Contiguous)),
    (&["Features"], "the features that it needs", |v| Ok(Constraint(text(v)))),
    (&["Prefer"], "the features that it would like", |v| Ok(Prefer(text(v)))),
    (&["ReqNodeList"], "nodes that it must have", |v| Ok(RequiredNodes(text(v)))),
    (&["ExcNodeList"], "nodes that it must not have", |v| Ok(ExcludedNodes(text(v)))),
    (&["Gres", "TresPerNode"], "GPUs and the like on each node", |v| {
        Ok(Gres(optional(v, |v| values::gres(v, GresScope::Node))?.unwrap_or_default()))
    }),
    (&["Licenses"], "licences", |v| Ok(Licenses(optional(v, values::licenses)?.unwrap_or_default()))),
    (&["Switches"], "COUNT[@TIME]", |v| optional(v, values::switches).map(Switches)),
    (&["wait-for-switch"], "the seconds to wait for Switches", |v| {
        values::number(v).map(Seconds).map(SwitchWait)
    }),
    (&["NumCPUs"], "CPUs in all, shared out among its tasks", |v| Ok(Cpus(values::node_range(v)?.min))),
    (&["ReqSockets"], "the fewest sockets on a node", |v| values::count(v).map(SocketsPerNode)),
    (&["ReqCores"], "the fewest cores on a socket", |v| values::count(v).map(CoresPerSocket)),
    (&["ReqThreads"], "threads to use on each core", |v| values::count(v).map(ThreadsPerCore)),
    (&["EndTime"], "when a running job's time runs out", |v| when::moment(v).map(EndTime)),
    (&["AdminComment"], "a text that only an admin may write", |v| Ok(AdminComment(text(v)))),
    (&["Extra"], "any text", |v| Ok(Extra(text(v)))),
    (&["WorkDir"], "the working folder", |v| path(v).map(WorkDir)),
    (&["StdIn"], "the input file", |v| optional(v, path).map(Input)),
    (&["StdOut"], "the output file", |v| optional(v, path).map(Output)),
    (&["StdErr"], "the error file", |v| optional(v, path).map(JobChange::Error)),
];

static REFUSED: &[(&[&str], &str)] = &[
    (&["NodeList"], "a running job cannot be made smaller"),
    (&["BurstBuffer"], "there are no burst buffers"),
    (&["Clusters", "ClusterFeatures"], crate::queue::NO_FEDERATION),
    (&["CoreSpec", "ThreadSpec"], "only CoreSpecCount in slurm.conf sets cores aside"),
    (&["DelayBoot", "Reboot"], "nodes are not rebooted for a job"),
    (&["ResetAccrueTime"], "hold and release the job instead"),
];

pub fn entries() -> impl Iterator<Item = Entry> {
    let each =
        |names: &'static [&str], status, help| names.iter().map(move |&name| Entry::new(name, status, help));
    let built = KEYS.iter().flat_map(move |&(names, help, _)| each(names, Status::Implemented, help));
    let refused = REFUSED.iter().flat_map(move |&(names, reason)| each(names, Status::Refused, reason));
    built.chain(refused)
}

pub fn edit((written, value): Pair) -> Result<Edit> {
    let key = written.trim_end_matches(['+', '-']);
    let sign = &written[key.len()..];
    let is = |names: &[&str]| names.iter().any(|name| abbreviates(key, name, 3));
    match KEYS.iter().find(|(names, ..)| is(names)) {
        Some((["Priority"], ..)) if value == "0" => Ok(Edit::Hold),
        Some((names, _, read)) if sign.is_empty() || names[0] == "TimeLimit" => {
            let invalid = |cause| Error::new(format!("Invalid {} value", names[0])).because(cause);
            read(&format!("{sign}{value}")).map(Edit::Change).map_err(invalid)
        }
        Some(_) => Err(unsupported(written, value).because("only TimeLimit takes += and -=")),
        None => Err(match REFUSED.iter().find(|(names, _)| is(names)) {
            Some((_, reason)) => unsupported(written, value).because(reason),
            None => suggesting(unsupported(written, value), key, KEYS.iter().map(|(names, ..)| names[0])),
        }),
    }
}

fn time_limit(value: &str) -> Parsed<JobChange> {
    let minutes = |span: &str| Ok(i64::from(span.parse::<Seconds>()?.0.div_ceil(60)) * 60);
    match value.split_at_checked(1) {
        Some(("+", span)) => minutes(span).map(TimeLimitBy),
        Some(("-", span)) => minutes(span).map(|seconds| TimeLimitBy(-seconds)),
        _ => value.parse().map(JobChange::TimeLimit),
    }
}

/// An empty value clears a setting.
fn optional<T>(value: &str, read: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!value.is_empty()).then(|| read(value)).transpose()
}

fn text(value: &str) -> Option<Text> {
    (!value.is_empty()).then(|| value.into())
}

fn flag(value: &str) -> Parsed<bool> {
    values::keyword(value, &[("yes", true), ("1", true), ("no", false), ("0", false)])
}

fn path(value: &str) -> Parsed<Bytes> {
    if value.is_empty() { Err(ParseError::new("the path is empty")) } else { Ok(value.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_set_raised_or_lowered() {
        let hour = JobChange::TimeLimit(TimeLimit::Finite(Seconds(3600)));
        let cases = [
            (("time", "60"), hour),
            (("TIMELIMIT+", "1:30"), TimeLimitBy(120)),
            (("TimeLimit", "-5"), TimeLimitBy(-300)),
        ];
        for (pair, change) in cases {
            assert_eq!(edit(pair), Ok(Edit::Change(change)));
        }
    }

    #[test]
    fn a_key_that_is_not_taken_says_what_to_do() {
        for (key, advice) in [("NodeList", "smaller"), ("Coment", "did you mean Comment"), ("Name+", "+=")] {
            assert!(edit((key, "1")).unwrap_err().to_string().contains(advice), "{key}");
        }
    }

    #[test]
    fn each_full_name_finds_its_own_key() {
        for (position, (names, ..)) in KEYS.iter().enumerate() {
            for name in *names {
                let found =
                    KEYS.iter().position(|(names, ..)| names.iter().any(|key| abbreviates(name, key, 3)));
                assert_eq!(found, Some(position), "{name}");
            }
        }
    }
}
