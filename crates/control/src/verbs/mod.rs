//! What the controller does, a file for each verb. Each adds its methods to [`crate::Core`].

mod access;
mod administer;
mod alarms;
mod attend;
mod cancel;
mod change_job;
mod change_node;
mod change_partition;
mod depend;
mod end;
mod fate;
mod form;
mod hooks;
mod links;
mod lose_node;
mod power;
mod reconfigure;
mod register;
mod select;
mod start;
mod step;
mod submit;
mod update_job;

pub use attend::Audience;
pub use depend::Watchers;
pub use fate::Past;
pub use form::check_form;
pub use hooks::Reminders;
pub use links::Links;
pub use power::PowerState;
pub use step::StepQueues;
