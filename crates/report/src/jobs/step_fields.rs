//! The fields of a step.

use muster_model::{MiB, Step, StepId};

use super::JobRow;
use crate::field::{Field, Kind};
use crate::json;
use crate::tres::{self, Tres};
use crate::value::{Style, Value};

pub struct StepRow<'a> {
    pub job: &'a JobRow<'a>,
    pub step: &'a Step,
}

type StepField<'a> = Field<StepRow<'a>>;

const RECORD: &str = "\
StepId={StepID} UserId={UserID} StartTime={StartTime} TimeLimit={TimeLimit}
   State={StepState} Partition={Partition} NodeList={Nodes}
   Nodes={NumNodes} CPUs={NumCPUs} Tasks={NumTasks} Name={StepName} Network=(null)
   TRES={tres-alloc}
   ResvPorts=(null)
   CPUFreqReq=Default[ Dist={DistText}]
   SrunHost:Pid=(null):0";

#[rustfmt::skip]
pub fn kind<'a>() -> Kind<'a, StepRow<'a>> {
    let tables: &[&[StepField]] = const { &[&[
        StepField::new("StepID", "STEPID", "job and step", |r| r.id()).letter('i').sorted_by(|r| r.rank()),
        StepField::new("JobID", "JOB_ID", "id of its job's record", |r| r.job.job.id.into()),
        StepField::new("ArrayJobID", "ARRAY_JOB_ID", "id of its array", |r| r.job.task().map(|_| r.job.job.family()).into()).or("0"),
        StepField::new("ArrayTaskID", "ARRAY_TASK_ID", "array index", |r| r.job.task().into()).or("N/A"),
        StepField::extra("TaskNumber", "array index, as in JSON", |r| r.job.task().unwrap_or(u32::MAX - 1).into()),
        StepField::extra("Dist", "how its tasks were dealt to nodes", |r| r.distribution().into()),
        StepField::extra("DistText", "the same, for a numbered step", |r| Some(r.distribution()).filter(|&it| it != "Unknown").into()),
        StepField::new("StepName", "NAME", "name", |r| (&r.step.name).into()).letter('j').alias("Name"),
        StepField::new("StepState", "STATE", "state", |r| r.state().into()),
        StepField::new("UserName", "USER", "owner", |r| (&r.job.job.owner.user).into()).letter('u'),
        StepField::new("UserID", "UID", "owner's uid", |r| r.job.job.owner.uid.into()).letter('U'),
        StepField::new("Partition", "PARTITION", "partition", |r| r.job.partition_list()).letter('P'),
        StepField::new("Cluster", "CLUSTER", "cluster", |r| (&r.job.view().config.cluster_name).into()),
        StepField::new("Nodes", "NODELIST", "nodes", |r| Value::hosts(r.step.layout.node_names())).letter('N').alias("NodeList"),
        StepField::new("NumNodes", "NODES", "number of nodes", |r| r.step.layout.nodes.len().into()),
        StepField::new("NumCPUs", "NUM_CPUS", "CPUs that it takes from the job", |r| r.tres().cpus.into()),
        StepField::new("NumTasks", "TASKS", "tasks", |r| r.step.layout.tasks().max(1).into()).letter('A'),
        StepField::new("StartTime", "START_TIME", "start", |r| r.step.started.into()).letter('S'),
        StepField::new("TimeUsed", "TIME", "how long it has run", |r| r.job.view().now.since(r.step.started).into()).letter('M'),
        StepField::new("TimeLimit", "TIME_LIMIT", "its own time limit", |r| Value::limit(r.step.end_by.map(|end| end.since(r.step.started)))).letter('l'),
        StepField::new("tres-alloc", "TRES_ALLOC", "what it takes from the job", |r| r.tres().into()),
        StepField::new("tres-per-step", "TRES_PER_STEP", "GPUs and the like", |r| r.gres()).letter('b').alias("tres-per-job"),
        StepField::unused("tres-per-node", "TRES_PER_NODE", "(null)"),
        StepField::unused("tres-per-socket", "TRES_PER_SOCKET", "(null)"),
        StepField::unused("tres-per-task", "TRES_PER_TASK", "(null)"),
        StepField::unused("cpus-per-tres", "CPUS_PER_TRES", "(null)"),
        StepField::unused("mem-per-tres", "MEM_PER_TRES", "(null)"),
        StepField::unused("tres-bind", "TRES_BIND", "(null)"),
        StepField::unused("tres-freq", "TRES_FREQ", "(null)"),
        StepField::unused("Container", "CONTAINER", "(null)"),
        StepField::unused("ContainerID", "CONTAINERID", "(null)"),
        StepField::unused("CPUFreq", "CPU_FREQ", "0-0:0"),
        StepField::unused("Network", "NETWORK", "(null)"),
        StepField::unused("ResvPort", "RESERVED_PORTS", "(null)"),
    ]] };
    Kind { noun: "job step", tables, style: Style::Queue, record: RECORD, spaced: true, json: &json::STEPS }
}

impl StepRow<'_> {
    fn id(&self) -> Value<'static> {
        let (job, step) = (self.job.job.family(), self.step.id);
        self.job.task().map_or_else(|| format!("{job}.{step}"), |task| format!("{job}_{task}.{step}")).into()
    }

    /// Numbered steps come before the batch step.
    fn rank(&self) -> Value<'static> {
        let step = if let StepId::Numbered(number) = self.step.id { number } else { u32::MAX };
        format!("{:010}{:010}{step:010}", self.job.job.family().0, self.job.task().unwrap_or(0)).into()
    }

    fn distribution(&self) -> &'static str {
        let mut ranks = self.step.layout.nodes.iter().flat_map(|part| part.ranks.iter());
        match self.step.id {
            StepId::Numbered(_) if (0..).zip(&mut ranks).all(|(next, &rank)| next == rank) => "Block",
            StepId::Numbered(_) => "Cyclic",
            _ => "Unknown",
        }
    }

    fn state(&self) -> &'static str {
        if self.step.stopping.is_some() { "COMPLETING" } else { self.job.job.state().name() }
    }

    /// The batch script takes nothing away from other steps.
    fn tres(&self) -> Tres {
        let numbered = matches!(self.step.id, StepId::Numbered(_));
        let shares = self.step.layout.nodes.iter().filter(|_| numbered).map(|part| &part.share);
        Tres {
            cpus: shares.clone().map(|share| u64::from(share.cpus.len())).sum(),
            memory: shares.clone().map(|share| share.memory).sum::<MiB>(),
            nodes: shares.count() as u64,
            billed: false,
        }
    }

    fn gres(&self) -> Value<'static> {
        let numbered = matches!(self.step.id, StepId::Numbered(_));
        let shares = self.step.layout.nodes.iter().filter(|_| numbered).flat_map(|part| &part.share.gres);
        tres::counted(shares.map(|share| (&share.name, &share.kind, share.count)))
    }
}
