//! What reservations and preemption have to do with a job.

use muster_control::reservations::named;
use muster_model::{Preemption, Reservation, ReservationFlag, Run};
use muster_plan::schedule::{AllotmentId, Explanation};
use serde_json::{Value as Json, json};

use super::queueing::is_for_reservation;
use super::{Story, label};

const MOST_TOLD: usize = 5;

impl Story<'_> {
    /// The reservations that it asked for.
    pub(super) fn own_reservations(&mut self) {
        let view = self.view;
        for name in named(&self.job.spec) {
            let Some((it, _)) = view.reservations().find(|(it, _)| *it.name == *name) else { continue };
            self.facts["reservation"] = name.into();
            if it.has(ReservationFlag::Flex) {
                continue;
            } else if it.start > view.now {
                self.say_when(format_args!("Its reservation {name} begins at"), it.start, ".");
            } else {
                let has =
                    if it.nodes.is_empty() { String::new() } else { format!(" has only {}, and", it.nodes) };
                self.say_when(format_args!("Its reservation {name}{has} ends at"), it.end(), ".");
            }
        }
    }

    pub(super) fn shut_out(&mut self) {
        self.say("No reservation that it may use could run it as things are, and it cannot run outside one.");
        self.say(format_args!("To choose another: scontrol update JobId={} Reservation=NAME", self.job.id));
    }

    /// Other jobs' reservations that it would run into. They are told only where more is free than it can have.
    pub(super) fn walls(&mut self, explanation: &Explanation) {
        let view = self.view;
        let find =
            |id: &AllotmentId| view.reservations().nth(id.0 as usize).map(|(reservation, _)| reservation);
        let mut walls: Vec<&Reservation> = explanation.walls.iter().filter_map(find).collect();
        walls.retain(|_| is_for_reservation(explanation) || explanation.shortages.is_empty());
        walls.sort_by_key(|wall| wall.start);
        let name = |wall: &Reservation| view.may_see_reservation(wall).then(|| wall.name.to_string());
        let fact =
            |wall: &&Reservation| json!({ "name": name(wall), "start": wall.start.0, "end": wall.end().0 });
        self.facts["reservations_in_the_way"] = walls.iter().map(fact).collect::<Json>();
        for wall in walls.into_iter().take(MOST_TOLD) {
            let who = name(wall).map_or("A reservation".into(), |name| format!("Reservation {name}"));
            let what = if wall.nodes.is_empty() {
                "licences"
            } else if name(wall).is_some() {
                &wall.nodes
            } else {
                "nodes"
            };
            let purpose = if wall.has(ReservationFlag::Maint) { "maintenance" } else { "other jobs" };
            let keeps = format!("{who} keeps {what} for {purpose}");
            if wall.start > view.now {
                self.say_when(
                    format_args!("{keeps} from"),
                    wall.start,
                    ", and the job might not be over by then.",
                );
            } else {
                self.say_when(format_args!("{keeps} until"), wall.end(), ".");
            }
        }
    }

    /// The jobs that are making way for it.
    pub(super) fn victims(&mut self) {
        if !self.job.has_preempted {
            return;
        }
        let (view, id) = (self.view, self.job.id);
        let is_victim =
            |run: &Run| run.doomed_at().is_some() && run.preemption.as_ref().is_some_and(|it| it.by == id);
        let victims = view.snapshot.jobs().filter(|job| !job.steps().is_empty() || job.end.is_none());
        let victims: Vec<_> = victims.filter(|job| job.run.as_deref().is_some_and(is_victim)).collect();
        self.facts["preempted"] = victims.iter().map(|job| self.other(job.id).map(label)).collect::<Json>();
        if let Some(last) = victims.iter().filter_map(|job| job.run.as_ref()?.doomed_at()).max() {
            let count = super::counted(victims.len() as u64, "job");
            self.say_when(
                format_args!("It has preempted {count}, to be ended by"),
                last,
                ", and starts once there is room.",
            );
        }
    }

    /// Of a job that has started and not ended.
    pub(super) fn tenure_and_exposure(&mut self, run: &Run) {
        if let Some(tenure) = &run.tenure {
            self.facts["reservation"] = tenure.reservation.as_str().into();
            match tenure.cutoff {
                Some(at) => self.say_when(
                    format_args!("It runs in reservation {}, at most until", tenure.reservation),
                    at,
                    ".",
                ),
                None => self.say(format_args!("It runs in reservation {}.", tenure.reservation)),
            }
        }
        let Some(&Preemption { by, until, requeue, .. }) = run.preemption.as_deref() else {
            let from = self.view.snapshot.pecking.exposed_from(self.job);
            return match from.filter(|&from| from > self.view.now) {
                Some(from) => self.say_when("It can be preempted from", from, "."),
                None => from.into_iter().for_each(|_| self.say("It can be preempted.")),
            };
        };
        let who = self.who(by);
        self.facts["preempted_by"] = self.other(by).map(label).into();
        match until {
            Some(until) => {
                let fate = if requeue { "requeued" } else { "ended" };
                self.say_when(format_args!("{who} has preempted it, so it will be {fate} at"), until, ".");
            }
            None => self
                .say(format_args!("{who} preempted it. It resumes by itself once its CPUs are free again.")),
        }
    }
}
