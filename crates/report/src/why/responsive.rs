//! What priority/responsive makes of a waiting job.

use muster_accounts::responsive::{Assessment, Place};
use serde_json::json;

use super::{Story, duration};

impl Story<'_> {
    pub(super) fn assessment(&mut self) {
        let Some(&Assessment { due, place }) = self.view.snapshot.ranking().assessments.get(&self.job.id)
        else {
            return;
        };
        self.facts["responsive"] = json!({ "due": due.0, "overdue": place == Place::Overdue });
        match place {
            Place::Overdue => {
                return self.say_when(
                    "It has been overdue since",
                    due,
                    ", so shorter jobs no longer go first.",
                );
            }
            Place::Follower => {
                self.say("It takes its turn after an earlier job of its owner's that asks for the same.")
            }
            Place::Front { expected, is_scout, .. } => {
                self.facts["responsive"]["expected_run_time"] = expected.0.into();
                self.say(format_args!(
                    "Going by its time limit and its owner's recent jobs, it will run for about {}.",
                    duration(expected)
                ));
                if is_scout {
                    self.say("It is moved up, because its run will tell how long those like it take.");
                }
            }
        }
        self.say_when("Jobs that are likely to be shorter may go first until", due, ", when it is overdue.");
    }
}
