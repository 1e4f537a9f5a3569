//! What keeps a waiting job from being scheduled at all.

use muster_control::Reason;
use muster_model::{Condition, Hold, JobRef, Milestone, Prospect};
use serde_json::{Value as Json, json};

use super::{Story, counted, duration, label};

const MOST_CONDITIONS_TOLD: usize = 20;

impl Story<'_> {
    pub(super) fn waiting(&mut self) {
        let waited = duration(self.view.now.since(self.job.submitted));
        self.say(format_args!("{} has waited for {waited}.", self.subject()));
        self.hold();
        self.dependency();
        self.own_reservations();
        if let Some(begin) = self.job.spec.begin.filter(|&begin| begin > self.view.now) {
            self.facts["begin"] = begin.0.into();
            self.say_when("Its --begin keeps it back until", begin, ".");
            self.say(format_args!("To let it go now: scontrol update JobId={} StartTime=now", self.job.id));
        }
        if let Some(refusal) = self.view.snapshot.misfit(self.job) {
            let cause = refusal.detail.unwrap_or(refusal.headline);
            self.facts["misfit"] = cause.as_str().into();
            return self
                .say(format_args!("None of its partitions could run it as they are set up now: {cause}."));
        }
        match self.view.snapshot.reason(self.job) {
            _ if self.job.eligible.is_none() => {}
            Reason::Limit(standing) => self.limit(&standing),
            Reason::InvalidAccount => self.lapse("Account"),
            Reason::InvalidQOS => self.lapse("QOS"),
            Reason::Priority if self.view.snapshot.outlook.waiting(self.job.id).is_none() => {
                self.behind_its_like()
            }
            Reason::Reservation if self.view.snapshot.is_shut_out(self.job) => self.shut_out(),
            Reason::JobArrayTaskLimit => self.throttle(),
            Reason::PartitionDown | Reason::PartitionInactive => self.closed_partitions(),
            _ => self.queueing(),
        }
    }

    fn hold(&mut self) {
        let quote = if self.job.copies() > 1 { "'" } else { "" };
        let release = format!("scontrol release {quote}{}{quote}", label(self.job));
        let (by, sentence) = match &self.job.hold {
            None => return,
            Some(Hold::User | Hold::SpecialExit) => {
                ("user", format!("It is held, until its owner runs: {release}"))
            }
            Some(Hold::Unreserved(name)) => (
                "reservation",
                format!("It was held when its reservation {name} ended. To run it outside: {release}"),
            ),
            Some(Hold::Admin) => {
                ("admin", format!("An administrator has held it, and only one can run: {release}"))
            }
            Some(Hold::Fault(cause)) => {
                ("fault", format!("It was held after a fault: {cause}. To try again: {release}"))
            }
        };
        self.facts["hold"] = by.into();
        self.say(sentence);
    }

    fn dependency(&mut self) {
        let job = self.job;
        let Some(dependency) = job.spec.dependency.as_ref().filter(|_| !job.unmet.is_empty()) else { return };
        let unmet = job
            .unmet
            .iter()
            .filter_map(|&(at, prospect)| Some((dependency.conditions.get(at as usize)?, prospect)));
        let fact = |(condition, prospect): (&Condition, _)| json!({ "condition": condition.to_string(), "possible": prospect != Prospect::Never });
        self.facts["dependencies"] = unmet.clone().map(fact).collect::<Json>();
        if dependency.any && job.unmet.len() > 1 {
            self.say("Any one of its dependencies is enough.");
        }
        unmet
            .take(MOST_CONDITIONS_TOLD)
            .for_each(|(condition, prospect)| self.condition(condition, prospect));
        if let Some(more) = job.unmet.len().checked_sub(MOST_CONDITIONS_TOLD).filter(|&more| more > 0) {
            self.say(format_args!("It waits for {} more.", counted(more as u64, "job")));
        }
        if self.view.snapshot.reason(job) == Reason::DependencyNeverSatisfied {
            self.say(format_args!(
                "So it will never start. Cancel it, or run: scontrol update JobId={} Dependency=",
                job.id
            ));
        }
    }

    fn condition(&mut self, condition: &Condition, prospect: Prospect) {
        let Condition::Job(milestone, other) = condition else {
            return self.say("It waits for its owner's earlier jobs of the same name to end.");
        };
        let event = match milestone {
            Milestone::Started(_) => "to start",
            Milestone::Ended => "to end",
            Milestone::Succeeded => "to succeed",
            Milestone::Failed => "to fail",
            Milestone::CorrespondingSucceeded => "to succeed in the task of the same index",
        };
        let state = self.state_of(other);
        match prospect {
            Prospect::Open => self.say(format_args!("It waits for job {other}{state} {event}.")),
            Prospect::MetAt(time) => {
                self.say_when(format_args!("Job {other} has started, so {condition} is met at"), time, ".")
            }
            Prospect::Never => {
                self.say(format_args!("It needs job {other}{state} {event}, which can no longer happen."))
            }
        }
    }

    fn state_of(&self, other: &JobRef) -> String {
        match self.view.resolve(other)[..] {
            [only] => format!(" ({})", only.state().name()),
            _ => String::new(),
        }
    }

    fn throttle(&mut self) {
        let array = self.job.family();
        let most =
            self.other(array).and_then(|leader| leader.spec.array.as_ref()?.throttle).unwrap_or_default();
        self.facts["throttle"] = most.into();
        self.say(format_args!(
            "Its array may run {} at once, and has no room for another.",
            counted(most.into(), "task")
        ));
        self.say(format_args!("To let more run: scontrol update JobId={array} ArrayTaskThrottle=NUMBER"));
    }

    fn closed_partitions(&mut self) {
        let (job, config) = (self.job, self.view.config);
        for partition in job.spec.partitions.iter().filter_map(|name| config.partition(name)) {
            let state = format!("{:?}", partition.state).to_lowercase();
            self.say(format_args!(
                "Partition {} is {state}, so it starts no jobs until an administrator sets it up.",
                partition.name
            ));
        }
    }
}
