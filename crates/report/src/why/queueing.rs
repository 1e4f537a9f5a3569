//! A job that is free to start: what is short, who has it, who is ahead, and what would help.

use muster_model::{GresScope, JobId, Memory, MiB};
use muster_plan::schedule::{
    Ahead, Explanation, Holder, Planned, Precedence, Reason, Remedy, Resource, Shortage,
};
use serde_json::{Value as Json, json};

use super::{Story, counted, label};
use crate::tres::gres_name;

const MOST_TOLD: usize = 5;

impl Story<'_> {
    pub(super) fn queueing(&mut self) {
        let explanation = self.view.snapshot.outlook.explain(self.view.now, self.job.id);
        self.facts["partition"] = explanation.partition.as_deref().into();
        if let Some(Reason::NodesUnavailable(nodes)) = &explanation.reason {
            let machine = self.view.snapshot.outlook.machine();
            let (indices, nodes) =
                (nodes.iter().map(|node| machine.index_of(node)), self.view.node_list(nodes.iter()));
            self.say(format_args!("It cannot run without some of {nodes}, which are out of service."));
            self.facts["unavailable_nodes"] = nodes.into();
            self.node_faults(indices);
        } else {
            self.victims();
            self.shortages(&explanation);
            self.walls(&explanation);
            self.holders(&explanation.holders);
            self.ahead(&explanation.ahead, explanation.ahead_count);
            self.assessment();
            self.plan(explanation.planned.as_ref());
        }
        if let Some(until) = explanation.switches_until {
            self.say_when("It insists on its --switches until", until, ".");
        }
        self.remedies(&explanation.remedies);
    }

    fn shortages(&mut self, explanation: &Explanation) {
        let fact = |shortage: &Shortage| {
            let Shortage { per_node, needed, free, .. } = *shortage;
            json!({ "resource": resource_key(&shortage.resource), "per_node": per_node, "needed": needed, "free": free })
        };
        self.facts["shortages"] = explanation.shortages.iter().map(fact).collect();
        let lacks_nodes = explanation
            .shortages
            .iter()
            .any(|shortage| shortage.resource == Resource::Nodes && shortage.free > 0);
        let best = if lacks_nodes { "the best of the other nodes" } else { "the best node" };
        explanation.shortages.iter().for_each(|shortage| self.say(shortage_sentence(shortage, best)));
        if explanation.shortages.is_empty() && explanation.ahead_count > 0 && !is_for_reservation(explanation)
        {
            self.say("Enough is free now, but starting it would delay a job that is ahead of it.");
        }
    }

    fn holders(&mut self, holders: &[Holder]) {
        let fact = |holder: &Holder| json!({ "job": self.other(holder.job).map(label), "until": holder.until.map(|time| time.0) });
        self.facts["holders"] = holders.iter().map(fact).collect::<Json>();
        for holder in holders.iter().take(MOST_TOLD) {
            let who = self.who(holder.job);
            match holder.until {
                Some(until) => self.say_when(
                    format_args!("{who} holds part of what it needs, at most until"),
                    until,
                    ".",
                ),
                None => self.say(format_args!("{who} holds part of what it needs, and has no time limit.")),
            }
        }
        if holders.len() > MOST_TOLD {
            self.say(format_args!(
                "It waits for the end of {} more.",
                counted((holders.len() - MOST_TOLD) as u64, "job")
            ));
        }
    }

    fn ahead(&mut self, ahead: &[Ahead], count: usize) {
        let fact = |rival: &Ahead| {
            let (job, start) = (self.other(rival.job).map(label), rival.start.map(|time| time.0));
            json!({ "job": job, "priority": rival.priority, "higher_tier": rival.precedence == Some(Precedence::Tier), "start": start })
        };
        self.facts["ahead"] = ahead.iter().map(fact).collect::<Json>();
        self.facts["ahead_count"] = count.into();
        for rival in ahead.iter().take(MOST_TOLD) {
            let start = format!("{} is ahead, because {}", self.who(rival.job), self.precedence(rival));
            match rival.start {
                Some(time) => self.say_when(format_args!("{start}; it should start at"), time, "."),
                None => self.say(format_args!("{start}.")),
            }
        }
        if count > MOST_TOLD {
            self.say(format_args!("In all, {count} jobs that want the same nodes or licences are ahead."));
        }
    }

    fn precedence(&self, rival: &Ahead) -> String {
        let is_earlier =
            self.view.snapshot.job(rival.job).is_some_and(|other| other.family() <= self.job.family());
        match (rival.precedence, self.view.snapshot.priority(self.job)) {
            (Some(Precedence::Tier), _) => "its partition has a higher PriorityTier".into(),
            (Some(Precedence::Allotment), _) => "it is for a reservation".into(),
            (Some(Precedence::Preemption), _) => "it may preempt".into(),
            _ if is_earlier => "it was submitted earlier".into(),
            (None, own) => format!("its priority is {} against {own}", rival.priority),
        }
    }

    pub(super) fn who(&self, id: JobId) -> String {
        self.other(id)
            .map_or("Another user's job".into(), |job| format!("Job {} of {}", label(job), job.owner.user))
    }

    fn plan(&mut self, planned: Option<&Planned>) {
        let Some(planned) = planned else {
            return self.say("It has no start time, because what it waits for has no known end.");
        };
        let nodes = self.view.node_list(planned.nodes.iter().copied());
        let promise =
            if planned.binding { ". No job behind it may delay that." } else { ", if nothing changes." };
        self.say_when(format_args!("It should start on {nodes} by"), planned.start, promise);
        self.facts["start"] = planned.start.0.into();
        self.facts["nodes"] = nodes.into();
        self.facts["reserved"] = planned.binding.into();
    }

    fn remedies(&mut self, remedies: &[Remedy]) {
        let changes: Vec<String> = remedies.iter().map(change).collect();
        changes.iter().for_each(|change| self.say(format_args!("It would start now {change}.")));
        self.facts["remedies"] = changes.into();
    }
}

pub(super) fn is_for_reservation(explanation: &Explanation) -> bool {
    matches!(explanation.reason, Some(Reason::Allotted(_) | Reason::AllotmentClosed))
}

fn resource_key(resource: &Resource) -> String {
    match resource {
        Resource::Cpus => "cpu".into(),
        Resource::Memory => "mem".into(),
        Resource::Gres(name) => format!("gres/{name}"),
        Resource::License(name) => format!("license/{name}"),
        Resource::Nodes => "node".into(),
        Resource::IdleNodes => "idle_node".into(),
        Resource::Layout => "layout".into(),
    }
}

fn shortage_sentence(&Shortage { ref resource, per_node, needed, free }: &Shortage, best: &str) -> String {
    let amount = |count: u64| match resource {
        Resource::Cpus => counted(count, "CPU"),
        Resource::Memory => format!("{} of memory", MiB(count)),
        Resource::Gres(name) => format!("{count} {name}"),
        Resource::License(name) => counted(count, &format!("{name} licence")),
        Resource::Nodes | Resource::Layout => format!("{} with room for it", counted(count, "node")),
        Resource::IdleNodes => counted(count, "wholly idle node"),
    };
    let figure =
        |count: u64| if *resource == Resource::Memory { MiB(count).to_string() } else { count.to_string() };
    let (wanted, free, short) = (amount(needed), figure(free), figure(needed.saturating_sub(free)));
    match resource {
        Resource::Layout => "Enough is free in total, but not on nodes that suit its layout.".into(),
        _ if per_node => {
            format!("It needs {wanted} on a node, and {best} has {free} free: {short} short.")
        }
        _ => format!("It needs {wanted}, and can have {free} now: {short} short."),
    }
}

fn change(remedy: &Remedy) -> String {
    let option = match remedy {
        Remedy::TimeLimit(limit) => format!("--time={limit}"),
        Remedy::Nodes(count) => format!("--nodes={count}"),
        Remedy::Tasks(count) => format!("--ntasks={count}"),
        Remedy::TasksPerNode(count) => format!("--ntasks-per-node={count}"),
        Remedy::CpusPerTask(count) => format!("--cpus-per-task={count}"),
        Remedy::Memory(Memory::PerNode(size)) => format!("--mem={size}"),
        Remedy::Memory(Memory::PerCpu(size)) => format!("--mem-per-cpu={size}"),
        Remedy::Memory(Memory::PerGpu(size)) => format!("--mem-per-gpu={size}"),
        Remedy::Gres(gres) => {
            let kind = gres.kind.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
            match gres.per {
                GresScope::Node => format!("--gres={}:{}", gres_name(&gres.name, &gres.kind), gres.count),
                GresScope::Job => format!("--gpus={kind}{}", gres.count),
                GresScope::Socket => format!("--gpus-per-socket={kind}{}", gres.count),
                GresScope::Task => format!("--gpus-per-task={kind}{}", gres.count),
            }
        }
        Remedy::License(name, count) => format!("--licenses={name}:{count}"),
        Remedy::DropExclusive => return "without --exclusive".into(),
        Remedy::DropConstraint => return "without --constraint".into(),
        Remedy::DropNodeList => return "without --nodelist".into(),
        Remedy::DropContiguous => return "without --contiguous".into(),
        Remedy::DropSwitches => return "without --switches".into(),
    };
    format!("with {option} or less")
}
