//! `scontrol reboot`: waits until a node is idle, has it rebooted, and takes it back.

use muster_model::{AfterReboot, Author, Excuse, Power, Reboot, Text, Time, Wish};
use muster_wire::link::Order;
use muster_wire::request::Instruction;

use super::power::resume_timeout;
use super::upkeep::IDLE_POLL;
use crate::core::Core;
use crate::io::{Effect, Program};

impl Core {
    /// A node that is off, or not there yet, will boot anyway.
    pub(crate) fn wish_reboot(&mut self, node: &Text, wish: Wish, then: AfterReboot) {
        self.change_node(node, |record| {
            let is_under_way = record.reboot_issued().is_some() && record.down.is_none();
            if record.power == Power::On && !record.future && !is_under_way {
                record.reboot = Some(Reboot { wish, then, issued: None }.into());
            }
        });
    }

    pub(crate) fn tend_reboot(&mut self, node: &Text, index: usize) -> Option<Time> {
        let record = self.node_record(node)?;
        let reboot = record.reboot.clone()?;
        let Some(issued) = reboot.issued else {
            if !self.is_idle(index) {
                return Some(self.now + IDLE_POLL);
            }
            self.issue_reboot(node, &reboot);
            return None;
        };
        let deadline = issued + resume_timeout(self.state.config(), index);
        if self.now < deadline {
            return Some(deadline);
        }
        if record.down.is_none() {
            let reason = format!("{} : reboot timed out", asked_for(&reboot));
            self.set_down(node, self.excuse(reason, Author::Monitor));
        }
        None
    }

    fn issue_reboot(&mut self, node: &Text, reboot: &Reboot) {
        let upkeep = &self.state.config().upkeep;
        let effect = match (upkeep.reboot_program.split_first(), self.links.ticket(node)) {
            (Some((path, arguments)), _) if upkeep.reboot_from_controller => {
                let arguments = arguments.iter().chain([node]).map(|word| word.as_str().into()).collect();
                let timeout = Some(self.state.config().power.resume_timeout);
                Effect::Run(Program {
                    arguments,
                    timeout,
                    ..Program::new("RebootProgram", vec![path.as_str().into()])
                })
            }
            (_, Some(link)) => Effect::Order(link, Order::Instruct(Instruction::Reboot)),
            (_, None) => return,
        };
        let reason = format!("{}{ISSUED}", asked_for(reboot)).into();
        let wish =
            Wish { excuse: Excuse { reason, since: self.now, ..reboot.wish.excuse.clone() }, ..reboot.wish };
        let issued = Reboot { wish, issued: Some(self.now), ..*reboot };
        self.change_node(node, |record| record.reboot = Some(issued.into()));
        self.effect(effect);
    }

    /// The node has registered and has not rebooted, so the order may have been lost.
    pub(crate) fn repeat_reboot(&mut self, node: &Text, index: usize) {
        let config = self.state.config();
        let Some(reboot) = self.node_record(node).and_then(|record| record.reboot.clone()) else { return };
        match reboot.issued.zip(self.links.ticket(node)) {
            Some((issued, _)) if self.now >= issued + resume_timeout(config, index) => {
                self.issue_reboot(node, &reboot)
            }
            Some((_, link)) if !config.upkeep.reboot_from_controller => {
                self.effect(Effect::Order(link, Order::Instruct(Instruction::Reboot)))
            }
            _ => {}
        }
    }

    /// Returns whether a reboot was wanted.
    pub(crate) fn finish_reboot(&mut self, node: &Text) -> bool {
        let Some(reboot) = self.node_record(node).and_then(|record| record.reboot.clone()) else {
            return false;
        };
        let reason = format!("{} : reboot complete", asked_for(&reboot));
        let complete = self.excuse(reason, reboot.wish.excuse.by.clone());
        self.change_node(node, |record| {
            (record.reboot, record.lapses) = (None, None);
            match reboot.then {
                AfterReboot::Unchanged => {}
                AfterReboot::Resume => (record.down, record.drain) = (None, None),
                AfterReboot::Down => record.down = Some(complete.into()),
            }
        });
        true
    }
}

const ISSUED: &str = " : reboot issued";

fn asked_for(reboot: &Reboot) -> &str {
    reboot.wish.excuse.reason.trim_end_matches(ISSUED)
}
