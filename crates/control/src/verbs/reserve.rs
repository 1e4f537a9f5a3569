//! Makes, changes and ends advance reservations.

use std::path::PathBuf;

use foldhash::HashMap;
use muster_model::ReservationFlag::{AllNodes, Maint, NoHoldJobsAfter, SpecNodes, Static, UserDelete};
use muster_model::{
    Hold, Identity, Job, JobId, RequestId, Reservation, ReservationChange, ReservationVerb, Seconds, Shared,
    Text, Time,
};
use muster_wire::request::{Refusal, Reply};

use crate::core::{Core, Pace};
use crate::event::{Event, JobEvent};
use crate::io::{Effect, Program};
use crate::reservations::edit::{self, Draft};
use crate::reservations::pick::{self, Picker};
use crate::reservations::{self, INVALID, named, times};

const MOST_RESERVATIONS: usize = 1000;

/// How often a reservation that lacks a node looks for another.
const RETRY: Seconds = Seconds(60);
const PROGRAM_TIMEOUT: Seconds = Seconds(600);

/// It is lost in a restart, which only puts off what is due.
#[derive(Default)]
pub struct Tending {
    /// For `PURGE_COMP`, when each was last seen to have a job.
    used: HashMap<Text, Time>,
    retry: Option<Time>,
}

fn uses(job: &Job, name: &str) -> bool {
    let runs_in =
        job.run.as_ref().and_then(|run| run.tenure.as_ref()).is_some_and(|it| *it.reservation == *name);
    !job.is_finished() && (runs_in || named(&job.spec).any(|own| own == name))
}

impl Core {
    pub(crate) fn change_reservation(
        &mut self,
        caller: &Identity,
        request: RequestId,
        verb: &ReservationVerb,
    ) -> Result<Reply, Refusal> {
        match verb {
            ReservationVerb::Create(name, changes) => {
                self.require_operator(caller)?;
                self.create_reservation(request, name.as_ref(), changes).map(Reply::Created)
            }
            ReservationVerb::Update(name, changes) => {
                self.require_operator(caller)?;
                self.once(request, |core| core.update_reservation(name, changes))
            }
            ReservationVerb::Delete(name) => self.once(request, |core| core.delete_reservation(caller, name)),
        }
    }

    fn reservation(&self, name: &str) -> Result<Reservation, Refusal> {
        let found = self.state.reservations().find(name);
        found.map(|(_, reservation)| reservation.clone()).ok_or_else(|| reservations::unknown(name))
    }

    fn create_reservation(
        &mut self,
        request: RequestId,
        name: Option<&Text>,
        changes: &[ReservationChange],
    ) -> Result<Text, Refusal> {
        let all = self.state.reservations();
        if let Some(earlier) = all.all.iter().find(|reservation| reservation.request == request) {
            return Ok(earlier.name.clone());
        }
        if all.all.len() >= MOST_RESERVATIONS {
            return Err(Refusal::because(INVALID, format!("there can be {MOST_RESERVATIONS} at most")));
        }
        let mut draft = self.drafted(edit::blank(request, self.now), changes)?;
        let name = name.cloned().unwrap_or_else(|| self.unused_name(&draft.reservation));
        edit::check_name(&name)?;
        if all.find(&name).is_some() {
            return Err(Refusal::new("Duplicate reservation name"));
        }
        (draft.reservation.name, draft.repicks) = (name.clone(), true);
        let reservation = self.placed(draft)?;
        self.store_reservation(reservation);
        Ok(name)
    }

    fn unused_name(&self, reservation: &Reservation) -> Text {
        let rolls = [&reservation.accounts, &reservation.users, &reservation.groups];
        let stem = rolls.iter().find_map(|roll| roll.members.first()).map_or("resv", |member| &member.name);
        let mut names = (1..).map(|number| format!("{stem}_{number}"));
        names.find(|name| self.state.reservations().find(name).is_none()).unwrap_or_default().into()
    }

    fn update_reservation(&mut self, name: &str, changes: &[ReservationChange]) -> Result<Reply, Refusal> {
        let old = self.reservation(name)?;
        let moves = |change: &_| matches!(change, ReservationChange::Start(start) if *start != old.start);
        if old.is_active(self.now) && changes.iter().any(moves) {
            return Err(Refusal::new("Reservation already started"));
        }
        let draft = self.drafted(old.clone(), changes)?;
        let new = &draft.reservation;
        // What was allowed when it was made, or has come about since, is no reason to refuse another user.
        let takes_more = draft.repicks
            || (new.start, &new.licenses) != (old.start, &old.licenses)
            || new.duration > old.duration
            || new.periods().any(|period| !old.has(period));
        let reservation = if takes_more { self.placed(draft)? } else { draft.reservation };
        self.move_cutoffs(&reservation, reservation.start > old.start);
        self.store_reservation(reservation);
        Ok(Reply::Done(Vec::new()))
    }

    fn drafted(&self, reservation: Reservation, changes: &[ReservationChange]) -> Result<Draft, Refusal> {
        let mut draft = Draft::of(reservation);
        changes.iter().try_for_each(|change| draft.change(change, self.now))?;
        draft.finish(self.state.config(), self.now).map(|()| draft)
    }

    fn placed(&self, draft: Draft) -> Result<Reservation, Refusal> {
        let (machine, picker) = (self.state.machine(), Picker::new(&self.state, &draft.reservation));
        let picked = match draft.repicks && !draft.needs_no_nodes() {
            true => picker.pick(&draft)?,
            false => pick::cores_of(machine, &draft.reservation),
        };
        picker.check_nodes(&picked).and_then(|()| picker.check_licenses())?;
        let mut reservation = draft.reservation;
        if !reservation.has(SpecNodes) && !picked.is_empty() && reservation.partition.is_none() {
            reservation.partition = self.state.config().default_partition().map(|it| it.name.clone());
        }
        if draft.node_count.is_some() {
            reservation.flags.remove(&AllNodes);
        }
        pick::assign(machine, &mut reservation, picked);
        Ok(reservation)
    }

    /// The jobs that run in it follow its end, or that of the time which was `skipped`.
    fn move_cutoffs(&mut self, reservation: &Reservation, skipped: bool) {
        let over = Reservation { start: self.now, duration: Seconds(0), ..reservation.clone() };
        let cutoff = reservations::cutoff(self.state.config(), if skipped { &over } else { reservation });
        for id in self.jobs_using(&reservation.name) {
            let run = self.state.job(id).and_then(|job| job.active_run());
            let tenure = run.filter(|run| skipped || run.started >= reservation.start || cutoff.is_none());
            if tenure
                .and_then(|run| run.tenure.as_ref())
                .is_some_and(|it| it.reservation == reservation.name && it.cutoff != cutoff)
            {
                self.emit_for(id, JobEvent::Cutoff(cutoff));
            }
        }
    }

    fn jobs_using(&self, name: &str) -> Vec<JobId> {
        self.state.records().jobs.values().filter(|job| uses(job, name)).map(|job| job.id).collect()
    }

    fn delete_reservation(&mut self, caller: &Identity, name: &Text) -> Result<Reply, Refusal> {
        let all = self.state.reservations();
        let users_delete = self.state.config().reservations.users_delete;
        let is_theirs = |it: &Reservation| (it.has(UserDelete) || users_delete) && all.is_for(it, caller);
        if !all.find(name).is_some_and(|(_, reservation)| is_theirs(reservation)) {
            self.require_operator(caller)?;
        }
        self.reservation(name)?;
        if let Some(job) = self.jobs_using(name).first() {
            let detail = format!("job {job} runs in it or waits for it; see: squeue -R {name}");
            return Err(Refusal::because("Requested reservation is in use", detail));
        }
        self.emit(Event::Reservation(name.clone(), None));
        Ok(Reply::Done(Vec::new()))
    }

    fn store_reservation(&mut self, reservation: Reservation) {
        self.emit(Event::Reservation(reservation.name.clone(), Some(reservation.into())));
    }

    pub(crate) fn note_tenure_ended(&mut self, job: &Job) {
        let tenure = job.run.as_ref().and_then(|run| run.tenure.as_ref());
        if let Some(used) = tenure.and_then(|tenure| self.tending.used.get_mut(&tenure.reservation)) {
            *used = self.now;
        }
    }

    /// Does what is due for each reservation: ResvProlog, its end, and nodes in place of those that have failed.
    pub(crate) fn tend_reservations(&mut self) -> Pace {
        let has_changed = self.state.take_nodes_changed();
        let mends = self.tending.retry.take_if(|retry| *retry <= self.now).is_some() || has_changed;
        let mut pace = Pace::Idle(None);
        for reservation in self.state.records().head.reservations.clone() {
            pace = pace.and(self.tend(&reservation, mends));
        }
        pace.and(Pace::Idle(self.tending.retry))
    }

    fn tend(&mut self, reservation: &Shared<Reservation>, mends: bool) -> Pace {
        let (now, prolog) = (self.now, &self.state.config().reservations.prolog);
        let prolog = prolog.clone().filter(|_| !reservation.announced);
        let end =
            self.purge_time(reservation).map_or(reservation.end(), |purge| purge.min(reservation.end()));
        if end <= now {
            self.end_reservation(reservation);
        } else if prolog.is_some() && reservation.start <= now {
            self.run_for_reservation("ResvProlog", prolog, &reservation.name);
            self.store_reservation(Reservation { announced: true, ..Reservation::clone(reservation) });
        } else if let Some(mended) = mends.then(|| self.mended(reservation)).flatten() {
            self.store_reservation(mended);
        } else {
            return Pace::Idle(Some(if prolog.is_some() { reservation.start } else { end }));
        }
        Pace::Busy
    }

    /// The queue is searched only when the time has come.
    fn purge_time(&mut self, reservation: &Reservation) -> Option<Time> {
        let (now, patience) = (self.now, reservation.purge_after?);
        let due = reservation.start.max(*self.tending.used.entry(reservation.name.clone()).or_insert(now))
            + patience;
        if due > now || self.jobs_using(&reservation.name).is_empty() {
            return Some(due);
        }
        self.tending.used.insert(reservation.name.clone(), now);
        Some(now + patience.max(Seconds(1)))
    }

    fn mended(&mut self, reservation: &Reservation) -> Option<Reservation> {
        let (machine, nodes) = (self.state.machine(), &self.state.allotment(&reservation.name)?.nodes);
        let is_fixed = [SpecNodes, Static, Maint].into_iter().any(|flag| reservation.has(flag));
        let picked = if reservation.has(AllNodes) && reservation.cores.is_none() {
            pick::whole(
                machine,
                Some(pick::everything(machine, reservation)).filter(|&all| all != nodes)?.iter(),
            )
        } else if is_fixed || nodes.iter().all(|node| pick::is_up(&self.state, node)) {
            return None;
        } else {
            let (picked, is_lacking) = Picker::new(&self.state, reservation).mended();
            self.tending.retry = self.tending.retry.or(is_lacking.then_some(self.now + RETRY));
            picked
        };
        let mut mended = reservation.clone();
        pick::assign(machine, &mut mended, picked);
        (mended != *reservation).then_some(mended)
    }

    /// Its running jobs have their cutoffs already.
    fn end_reservation(&mut self, reservation: &Reservation) {
        let (name, epilog) = (&reservation.name, self.state.config().reservations.epilog.clone());
        self.run_for_reservation("ResvEpilog", epilog, name);
        self.tending.used.remove(name);
        if let Some((start, _)) = times::of(reservation).skip(1).find(|&(_, end)| end > self.now) {
            return self.store_reservation(Reservation { start, announced: false, ..reservation.clone() });
        }
        self.jobs_using(name).into_iter().for_each(|job| self.turn_out(job, reservation));
        self.emit(Event::Reservation(name.clone(), None));
    }

    fn turn_out(&mut self, id: JobId, reservation: &Reservation) {
        let Some(job) = self.job(id).filter(|job| job.spec.labels.reservation.is_some()) else { return };
        let others: Vec<&str> = named(&job.spec).filter(|&name| *name != *reservation.name).collect();
        let mut spec = job.spec.clone();
        spec.make_mut().labels.make_mut().reservation = (!others.is_empty()).then(|| others.join(",").into());
        self.emit_for(id, JobEvent::Respecified(spec));
        if others.is_empty() && job.is_pending() && job.hold.is_none() && !reservation.has(NoHoldJobsAfter) {
            self.emit_for(id, JobEvent::Held(Some(Hold::Unreserved(reservation.name.clone()))));
            self.free_singleton(&job);
            self.gate(id);
        }
    }

    fn run_for_reservation(&mut self, key: &'static str, path: Option<PathBuf>, name: &str) {
        let Some(path) = path else { return };
        let (paths, arguments, timeout) = (vec![path], vec![name.into()], Some(PROGRAM_TIMEOUT));
        self.effect(Effect::Run(Program {
            key,
            paths,
            arguments,
            variables: Vec::new(),
            timeout,
            awaited_by: None,
            file: None,
        }));
    }
}
