//! The fields of `job_desc` that a script may change.

use std::fmt::Display;

use muster_model::values::{self, items};
use muster_model::{
    Bytes, GresScope, JobSpec, MailType, Memory, MiB, NodeRange, ParseError, Resources, Seconds, Sharing,
    Text, Time, TimeLimit,
};
use muster_wire::request::JobChange;

use super::{Datum, Draft};
use crate::api::{INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64, minutes};

type Outcome = Result<(), ParseError>;
/// The kinds of change that the field stands for, and the one that it makes now, unless it is unset.
type AsChange = fn(&JobSpec) -> (Vec<JobChange>, Option<JobChange>);

pub struct Field {
    pub name: &'static str,
    pub get: fn(&Draft) -> Datum,
    pub set: fn(&mut Draft, &Datum) -> Outcome,
    /// `None` if it cannot be changed after the submission.
    change: Option<AsChange>,
}

const fn field(
    name: &'static str,
    get: fn(&Draft) -> Datum,
    set: fn(&mut Draft, &Datum) -> Outcome,
) -> Field {
    Field { name, get, set, change: None }
}

/// A script may read it. Setting it would do nothing, which must not pass in silence.
const fn fixed(name: &'static str, get: fn(&Draft) -> Datum) -> Field {
    field(name, get, |_, _| Err(ParseError::new("it cannot be set here")))
}

impl Field {
    const fn changing(self, change: AsChange) -> Self {
        Self { change: Some(change), ..self }
    }

    pub fn change(&self, spec: &JobSpec) -> mlua::Result<(Vec<JobChange>, Option<JobChange>)> {
        let late =
            || mlua::Error::runtime(format!("job_desc.{}: it cannot be set in slurm_job_modify", self.name));
        self.change.map(|change| change(spec)).ok_or_else(late)
    }
}

/// A field of optional text in one of the spec's shared parts, and maybe the change that sets it.
macro_rules! text {
    ($name:literal, $part:ident.$slot:ident $(, $change:ident)?) => {
        field($name, |d| text(d.spec.$part.$slot.as_ref()), |d, v| put(&mut d.spec.$part.make_mut().$slot, v.text()?))
            $(.changing(|s| one(s.$part.$slot.clone().map(Some), None, JobChange::$change)))?
    };
}

/// The same for a count of the resources, with the number that stands for none.
macro_rules! count {
    ($name:literal, $slot:ident, $unset:ident $(, $change:ident)?) => {
        field($name, |d| number(d.spec.resources.$slot, $unset), |d, v| put(&mut asked(d).$slot, v.number($unset)?.filter(|&count| count > 0)))
            $(.changing(|s| one(s.resources.$slot, 0, JobChange::$change)))?
    };
}

macro_rules! stream {
    ($name:literal, $slot:ident, $change:ident) => {
        field(
            $name,
            |d| path(d.spec.streams.$slot.as_ref()),
            |d, v| put(&mut d.spec.streams.make_mut().$slot, v.bytes()),
        )
        .changing(|s| one(s.streams.$slot.clone().map(Some), None, JobChange::$change))
    };
}

macro_rules! gres {
    ($name:literal, $per:ident) => {
        field(
            $name,
            |d| gres(&d.spec.resources, GresScope::$per),
            |d, v| set_gres(asked(d), GresScope::$per, v),
        )
        .changing(|s| {
            one(Some(s.resources.gres.clone()).filter(|gres| !gres.is_empty()), Vec::new(), JobChange::Gres)
        })
    };
}

/// Of fields that overlap, the later wins.
#[rustfmt::skip]
pub const FIELDS: &[Field] = &[
    text!("account", labels.account, Account),
    text!("admin_comment", labels.admin_comment, AdminComment),
    text!("comment", labels.comment, Comment),
    text!("extra", labels.extra, Extra),
    text!("mail_user", labels.mail_user, MailUser),
    text!("network", labels.network),
    text!("qos", labels.qos, Qos),
    text!("reservation", labels.reservation),
    text!("wckey", labels.wckey, Wckey),
    text!("features", resources.constraint, Constraint),
    text!("prefer", resources.prefer, Prefer),
    text!("req_nodes", resources.required_nodes, RequiredNodes),
    text!("exc_nodes", resources.excluded_nodes, ExcludedNodes),
    field("min_cpus", |d| min_cpus(&d.spec), set_min_cpus),
    count!("num_tasks", tasks, NO_VAL, Tasks),
    count!("cpus_per_task", cpus_per_task, NO_VAL16, CpusPerTask),
    count!("ntasks_per_node", tasks_per_node, NO_VAL16, TasksPerNode),
    count!("ntasks_per_socket", tasks_per_socket, NO_VAL16),
    count!("ntasks_per_core", tasks_per_core, NO_VAL16),
    count!("ntasks_per_gpu", tasks_per_gpu, NO_VAL16),
    count!("ntasks_per_tres", tasks_per_gpu, NO_VAL16),
    count!("pn_min_cpus", min_cpus_per_node, NO_VAL16, MinCpusPerNode),
    count!("sockets_per_node", sockets_per_node, NO_VAL16),
    count!("cores_per_socket", cores_per_socket, NO_VAL16),
    count!("threads_per_core", threads_per_core, NO_VAL16),
    stream!("std_in", input, Input),
    stream!("std_out", output, Output),
    stream!("std_err", error, Error),
    gres!("gres", Node),
    gres!("tres_per_node", Node),
    gres!("tres_per_job", Job),
    gres!("tres_per_socket", Socket),
    gres!("tres_per_task", Task),
    field("cpus_per_tres", |d| per_gpu(d.spec.resources.cpus_per_gpu), |d, v| put(&mut asked(d).cpus_per_gpu, read_per_gpu(v)?)),
    field("mem_per_tres", |d| per_gpu(memory(d, Memory::PerGpu)), |d, v| set_memory(d, Memory::PerGpu, read_per_gpu(v)?)).changing(memory_change),
    field("pn_min_memory", packed_memory, set_packed_memory).changing(memory_change),
    field("min_mem_per_node", |d| size(memory(d, Memory::PerNode)), |d, v| set_memory(d, Memory::PerNode, v.number(NO_VAL64)?)).changing(memory_change),
    field("min_mem_per_cpu", |d| size(memory(d, Memory::PerCpu)), |d, v| set_memory(d, Memory::PerCpu, v.number(NO_VAL64)?)).changing(memory_change),
    field("pn_min_tmp_disk", |d| size(d.spec.resources.tmp_disk.map(|size| size.0)).or(NO_VAL), |d, v| put(&mut asked(d).tmp_disk, v.number(NO_VAL)?.map(MiB)))
        .changing(|s| one(s.resources.tmp_disk, MiB(0), JobChange::TmpDisk)),
    field("min_nodes", |d| number(d.spec.resources.nodes.map(|range| range.min), NO_VAL), set_min_nodes).changing(nodes_change),
    field("max_nodes", |d| number(d.spec.resources.nodes.map(|range| range.max), NO_VAL), set_max_nodes).changing(nodes_change),
    field("name", |d| listed([&d.spec.name]), |d, v| put(&mut d.spec.name, v.text()?.unwrap_or_default()))
        .changing(|s| one(Some(s.name.clone()).filter(|name| !name.is_empty()), Text::default(), JobChange::Name)),
    field("partition", |d| listed(&d.spec.partitions), |d, v| put(&mut d.spec.partitions, items(&v.text()?.unwrap_or_default()).map(Text::from).collect()))
        .changing(|s| one(Some(s.partitions.clone()).filter(|names| !names.is_empty()), Vec::new(), JobChange::Partitions)),
    field("licenses", |d| listed(d.spec.resources.licenses.iter().map(|it| format!("{}:{}", it.name, it.count))), |d, v| put(&mut asked(d).licenses, values::licenses(&v.text()?.unwrap_or_default())?))
        .changing(|s| one(Some(s.resources.licenses.clone()).filter(|all| !all.is_empty()), Vec::new(), JobChange::Licenses)),
    field("dependency", |d| text(d.spec.dependency.as_deref()), |d, v| put(&mut d.spec.dependency, parsed(v)?))
        .changing(|s| one(s.dependency.clone().map(Some), None, JobChange::Dependency)),
    field("array_inx", array, |d, v| put(&mut d.spec.array, parsed(v)?)),
    field("time_limit", |d| minutes(d.spec.time_limit).into(), |d, v| put(&mut d.spec.time_limit, limit(v)?))
        .changing(|s| (vec![JobChange::TimeLimit(TimeLimit::Unlimited), JobChange::TimeLimitBy(0)], s.time_limit.map(JobChange::TimeLimit))),
    field("time_min", |d| minutes(d.spec.time_min.map(TimeLimit::Finite)).into(), |d, v| put(&mut d.spec.time_min, limit(v)?.and_then(TimeLimit::finite)))
        .changing(|s| one(s.time_min.map(Some), None, JobChange::TimeMin)),
    field("begin_time", |d| d.spec.begin.map_or(0, |time| time.0).into(), |d, v| put(&mut d.spec.begin, v.number(0)?.map(Time)))
        .changing(|s| one(s.begin.map(Some), None, JobChange::Begin)),
    field("deadline", |d| d.spec.deadline.map_or(0, |time| time.0).into(), |d, v| put(&mut d.spec.deadline, v.number(0)?.map(Time)))
        .changing(|s| one(s.deadline.map(Some), None, JobChange::Deadline)),
    field("nice", |d| if d.spec.nice == 0 { NO_VAL } else { NICE_OFFSET + i64::from(d.spec.nice) }.into(), set_nice)
        .changing(|s| one(Some(s.nice).filter(|&nice| nice != 0), 0, JobChange::Nice)),
    field("priority", priority, set_priority),
    field("site_factor", |d| d.spec.site_factor.map_or(NO_VAL, |it| NICE_OFFSET + i64::from(it)).into(), |d, v| put(&mut d.spec.site_factor, v.number(NO_VAL)?.map(site_factor))),
    field("requeue", |d| number(d.spec.requeue.map(u32::from), NO_VAL16), |d, v| put(&mut d.spec.requeue, v.number::<u16>(NO_VAL16)?.map(|on| on > 0)))
        .changing(|s| one(s.requeue, false, JobChange::Requeue)),
    field("contiguous", |d| i64::from(d.spec.resources.contiguous).into(), |d, v| put(&mut asked(d).contiguous, v.number::<u16>(NO_VAL16)?.is_some_and(|on| on > 0)))
        .changing(|s| one(Some(s.resources.contiguous), false, JobChange::Contiguous)),
    field("shared", sharing, set_sharing).changing(sharing_change),
    field("oversubscribe", sharing, set_sharing).changing(sharing_change),
    field("mail_type", mail, set_mail).changing(|s| one(Some(s.labels.mail_types.clone()), Vec::new(), JobChange::MailTypes)),
    field("work_dir", |d| path(Some(&d.spec.origin.work_dir)), |d, v| put(&mut d.spec.origin.make_mut().work_dir, v.bytes().unwrap_or_default()))
        .changing(|s| one(Some(s.origin.work_dir.clone()).filter(|path| !path.is_empty()), Bytes::default(), JobChange::WorkDir)),
    field("script", |d| path(d.script.as_ref()), |d, v| put(&mut d.script, v.bytes())),
    fixed("alloc_node", |d| listed([&d.spec.origin.host])),
    fixed("req_switch", |d| number(d.spec.resources.switches.map(|it| it.count), NO_VAL)),
    fixed("wait4switch", |d| number(d.spec.resources.switches.and_then(|it| it.wait).map(|wait| wait.0), NO_VAL)),
    fixed("max_cpus", |_| NO_VAL.into()),
    fixed("het_job_offset", |_| NO_VAL.into()),
    fixed("core_spec", |_| NO_VAL16.into()),
    fixed("reboot", |_| NO_VAL16.into()),
    fixed("immediate", |_| 0.into()),
    fixed("bitflags", |_| 0.into()),
    fixed("burst_buffer", |_| Datum::Nil),
    fixed("container", |_| Datum::Nil),
];

const MAIL_BITS: [(MailType, i64); 11] = {
    use MailType::*;
    [
        (InvalidDependency, 1024),
        (Begin, 1),
        (End, 2),
        (Fail, 4),
        (Requeue, 8),
        (StageOut, 256),
        (TimeLimit, 16),
        (TimeLimit90, 32),
        (TimeLimit80, 64),
        (TimeLimit50, 128),
        (ArrayTasks, 512),
    ]
};
const SHARINGS: [(Sharing, i64); 4] = [
    (Sharing::Exclusive, 0),
    (Sharing::Oversubscribe, 1),
    (Sharing::SameUser, 2),
    (Sharing::Unstated, NO_VAL16),
];

impl Datum {
    fn or(self, unset: i64) -> Self {
        if self == Self::Nil { unset.into() } else { self }
    }
}

fn put<T>(slot: &mut T, value: T) -> Outcome {
    *slot = value;
    Ok(())
}

fn asked(draft: &mut Draft) -> &mut Resources {
    draft.spec.resources.make_mut()
}

/// `sample` serves only to name the kind of change.
fn one<T>(value: Option<T>, sample: T, change: fn(T) -> JobChange) -> (Vec<JobChange>, Option<JobChange>) {
    (vec![change(sample)], value.map(change))
}

fn text(text: Option<&impl Display>) -> Datum {
    listed(text)
}

fn listed(items: impl IntoIterator<Item = impl Display>) -> Datum {
    let list = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    path(Some(&list.as_str().into()))
}

fn path(path: Option<&Bytes>) -> Datum {
    path.filter(|path| !path.is_empty()).cloned().map_or(Datum::Nil, Datum::Text)
}

fn number(count: Option<u32>, unset: i64) -> Datum {
    count.map_or(unset, i64::from).into()
}

fn size(mebibytes: Option<u64>) -> Datum {
    mebibytes.map_or(Datum::Nil, |size| Datum::Number(size as f64))
}

fn parsed<T: std::str::FromStr<Err = ParseError>>(
    value: &Datum,
) -> Result<Option<muster_model::Shared<T>>, ParseError> {
    Ok(value.text()?.map(|text| text.parse::<T>()).transpose()?.map(Into::into))
}

fn limit(value: &Datum) -> Result<Option<TimeLimit>, ParseError> {
    Ok(value.number::<u32>(NO_VAL)?.map(|minutes| match minutes {
        0 | u32::MAX => TimeLimit::Unlimited,
        _ => TimeLimit::Finite(Seconds::from_minutes(minutes)),
    }))
}

fn array(draft: &Draft) -> Datum {
    let throttle =
        |array: &muster_model::ArraySpec| array.throttle.map(|most| format!("%{most}")).unwrap_or_default();
    listed(draft.spec.array.iter().map(|array| format!("{}{}", array.tasks, throttle(array))))
}

/// A change to a job has no size unless it gives one.
fn min_cpus(spec: &JobSpec) -> Datum {
    let is_change = spec.origin.work_dir.is_empty() && *spec.resources == Resources::default();
    if is_change { NO_VAL.into() } else { Datum::Number(spec.resources.least().cpus as f64) }
}

/// Slurm has no other use for it than to make room for more tasks.
fn set_min_cpus(draft: &mut Draft, value: &Datum) -> Outcome {
    let least = draft.spec.resources.least();
    if let Some(cpus) = value.number::<u32>(NO_VAL)?.filter(|&cpus| u64::from(cpus) > least.cpus) {
        let asked = asked(draft);
        asked.min_cpus_per_node = Some(cpus.div_ceil(asked.nodes.map_or(1, |range| range.min.max(1))));
    }
    Ok(())
}

fn set_min_nodes(draft: &mut Draft, value: &Datum) -> Outcome {
    let most = draft.spec.resources.nodes.map_or(0, |range| range.max);
    let least = value.number::<u32>(NO_VAL)?.filter(|&count| count > 0);
    put(&mut asked(draft).nodes, least.map(|min| NodeRange { min, max: most.max(min) }))
}

fn set_max_nodes(draft: &mut Draft, value: &Datum) -> Outcome {
    let Some(max) = value.number::<u32>(NO_VAL)?.filter(|&count| count > 0) else { return Ok(()) };
    let least = draft.spec.resources.nodes.map_or(1, |range| range.min);
    put(&mut asked(draft).nodes, Some(NodeRange { min: least.min(max), max }))
}

fn nodes_change(spec: &JobSpec) -> (Vec<JobChange>, Option<JobChange>) {
    one(spec.resources.nodes, NodeRange { min: 1, max: 1 }, JobChange::Nodes)
}

/// Its size, if it is of this kind.
fn memory(draft: &Draft, kind: fn(MiB) -> Memory) -> Option<u64> {
    let asked @ (Memory::PerNode(size) | Memory::PerCpu(size) | Memory::PerGpu(size)) =
        draft.spec.resources.memory?;
    (asked == kind(size)).then_some(size.0)
}

/// Unsetting one kind leaves another as it is.
fn set_memory(draft: &mut Draft, kind: fn(MiB) -> Memory, size: Option<u64>) -> Outcome {
    let other = draft.spec.resources.memory.filter(|_| memory(draft, kind).is_none());
    put(&mut asked(draft).memory, size.map(MiB).map(kind).or(other))
}

/// The flag leaves a float no room for the size, here as in Slurm: `min_mem_per_cpu` has that.
fn packed_memory(draft: &Draft) -> Datum {
    let per_cpu = memory(draft, Memory::PerCpu).map(|size| MEM_PER_CPU + size as f64);
    per_cpu.or(memory(draft, Memory::PerNode).map(|size| size as f64)).unwrap_or(NO_VAL64).into()
}

fn set_packed_memory(draft: &mut Draft, value: &Datum) -> Outcome {
    let size = value
        .number(NO_VAL64)
        .map_err(|cause| ParseError(format!("{cause}; for each CPU, set min_mem_per_cpu")))?;
    put(&mut asked(draft).memory, size.map(MiB).map(Memory::PerNode))
}

fn memory_change(spec: &JobSpec) -> (Vec<JobChange>, Option<JobChange>) {
    one(spec.resources.memory, Memory::PerNode(MiB(0)), JobChange::Memory)
}

fn gres(asked: &Resources, per: GresScope) -> Datum {
    let sign = if per == GresScope::Task { '=' } else { ':' };
    let cpus = asked.cpus_per_task.filter(|_| per == GresScope::Task).map(|cpus| format!("cpu={cpus}"));
    listed(cpus.into_iter().chain(asked.gres.iter().filter(|item| item.per == per).map(|item| {
        let kind = item.kind.as_ref().map(|kind| format!(":{kind}")).unwrap_or_default();
        format!("gres/{}{kind}{sign}{}", item.name, item.count)
    })))
}

fn set_gres(asked: &mut Resources, per: GresScope, value: &Datum) -> Outcome {
    asked.gres.retain(|item| item.per != per);
    for item in items(&value.text()?.unwrap_or_default()) {
        match item.strip_prefix("cpu").and_then(|rest| rest.strip_prefix(['=', ':'])) {
            Some(cpus) if per == GresScope::Task => asked.cpus_per_task = Some(values::count(cpus)?),
            _ => asked.gres.extend(values::gres(item, per)?),
        }
    }
    Ok(())
}

fn per_gpu(amount: Option<impl Display>) -> Datum {
    listed(amount.map(|amount| format!("gres/gpu:{amount}")))
}

fn read_per_gpu<T: From<u32>>(value: &Datum) -> Result<Option<T>, ParseError> {
    let amount = |text: Text| values::count(text.rsplit([':', '=']).next().unwrap_or_default());
    Ok(value.text()?.map(amount).transpose()?.map(T::from))
}

fn set_nice(draft: &mut Draft, value: &Datum) -> Outcome {
    let nice = value.number::<u32>(NO_VAL)?.map_or(0, |stored| i64::from(stored) - NICE_OFFSET);
    put(&mut draft.spec.nice, nice as i32)
}

/// Scripts write it with the offset that they read, or without.
fn site_factor(number: u32) -> i32 {
    if number >= 1 << 30 { (i64::from(number) - NICE_OFFSET) as i32 } else { number.cast_signed() }
}

fn priority(draft: &Draft) -> Datum {
    match draft.hold {
        Some(true) => 0.into(),
        Some(false) => INFINITE.into(),
        None => number(draft.spec.priority, NO_VAL),
    }
}

fn set_priority(draft: &mut Draft, value: &Datum) -> Outcome {
    let priority = value.number::<u32>(NO_VAL)?.filter(|&priority| priority != u32::MAX);
    draft.hold = (priority == Some(0)).then_some(true);
    put(&mut draft.spec.priority, priority.filter(|&priority| priority > 0))
}

fn sharing(draft: &Draft) -> Datum {
    SHARINGS
        .iter()
        .find(|known| known.0 == draft.spec.resources.sharing)
        .map_or(NO_VAL16, |known| known.1)
        .into()
}

fn set_sharing(draft: &mut Draft, value: &Datum) -> Outcome {
    let number = value.number(NO_VAL16)?.unwrap_or(NO_VAL16);
    let known = SHARINGS
        .iter()
        .find(|known| known.1 == number)
        .ok_or_else(|| ParseError(format!("{number} is not 0, 1 or 2")))?;
    put(&mut asked(draft).sharing, known.0)
}

fn sharing_change(spec: &JobSpec) -> (Vec<JobChange>, Option<JobChange>) {
    one(
        Some(spec.resources.sharing).filter(|&it| it != Sharing::Unstated),
        Sharing::Unstated,
        JobChange::Sharing,
    )
}

fn mail(draft: &Draft) -> Datum {
    MAIL_BITS
        .iter()
        .filter(|(kind, _)| draft.spec.labels.mail_types.contains(kind))
        .map(|(_, bit)| bit)
        .sum::<i64>()
        .into()
}

fn set_mail(draft: &mut Draft, value: &Datum) -> Outcome {
    let bits: i64 = value.number(NO_VAL16)?.unwrap_or(0);
    let kinds = MAIL_BITS.iter().filter(|(_, bit)| bits & bit != 0).map(|&(kind, _)| kind);
    put(&mut draft.spec.labels.make_mut().mail_types, kinds.collect())
}
