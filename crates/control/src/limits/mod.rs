//! Requests and allocations, as the limits of associations and QOS see them.

mod fit;
mod narrow;
mod size;

pub use fit::{Fit, Fitter};
pub use size::{Measured, asked};
