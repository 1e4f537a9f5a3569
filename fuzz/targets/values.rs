//! The small languages of option values. What reads has to read the same once it has been written.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use muster_commands::cli::{values, when};
use muster_model::{ArraySpec, Dependency, GresScope, IndexSet, JobRef, MiB, Seconds, TimeLimit, Tres};

fn round_trip<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    round_trip::<JobRef>(text);
    round_trip::<Dependency>(text);
    round_trip::<IndexSet>(text);
    round_trip::<Seconds>(text);
    round_trip::<Tres>(text);
    let _ = (text.parse::<ArraySpec>(), text.parse::<TimeLimit>(), text.parse::<MiB>(), when::moment(text));
    let _ = (values::gres(text, GresScope::Node), values::gpus(text, GresScope::Job), values::licenses(text));
    let _ = (values::node_range(text), values::warning_signal(text), values::switches(text));
});
