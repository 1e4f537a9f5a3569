//! The table `slurm`: its numbers, and the functions that a script may call.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Function, Lua, LuaString, MultiValue, Table, Value};
use muster_model::{Text, TimeLimit};
use muster_wire::request::{Refusal, headline};

use crate::{Call, records};

pub const NO_VAL16: i64 = 0xfffe;
pub const NO_VAL: i64 = 0xffff_fffe;
pub const INFINITE: i64 = 0xffff_ffff;
/// Slurm hands its 64-bit numbers to Lua as floats, and `INFINITE64` then equals this too.
pub const NO_VAL64: f64 = u64::MAX as f64;
pub const MEM_PER_CPU: f64 = (1_u64 << 63) as f64;
pub const NICE_OFFSET: i64 = 1 << 31;

const MOST_MESSAGE_BYTES: usize = 64 << 10;

#[rustfmt::skip]
const NUMBERS: [(&str, i64); 24] = [
    ("SUCCESS", 0), ("SLURM_SUCCESS", 0), ("ERROR", -1), ("SLURM_ERROR", -1), ("FAILURE", -1),
    ("NO_VAL8", 0xfe), ("NO_VAL16", NO_VAL16), ("NO_VAL", NO_VAL), ("INFINITE", INFINITE), ("NICE_OFFSET", NICE_OFFSET),
    ("JOB_SHARED_NONE", 0), ("JOB_SHARED_OK", 1), ("JOB_SHARED_USER", 2), ("JOB_SHARED_MCS", 3),
    ("MAIL_JOB_BEGIN", 1), ("MAIL_JOB_END", 2), ("MAIL_JOB_FAIL", 4), ("MAIL_JOB_REQUEUE", 8), ("MAIL_JOB_TIME100", 16),
    ("MAIL_JOB_TIME90", 32), ("MAIL_JOB_TIME80", 64), ("MAIL_JOB_TIME50", 128), ("MAIL_JOB_STAGE_OUT", 256),
    ("MAIL_INVALID_DEPEND", 1024),
];

/// Each name follows `ESLURM_`. Scripts return these, some by number, and tools match on the words.
#[rustfmt::skip]
const ERRORS: [(&str, i64, &str); 27] = [
    ("INVALID_PARTITION_NAME", 2000, headline::INVALID_PARTITION),
    ("DEFAULT_PARTITION_NOT_SET", 2001, "No partition specified or system default partition"),
    ("ACCESS_DENIED", 2002, headline::ACCESS_DENIED),
    ("JOB_MISSING_REQUIRED_PARTITION_GROUP", 2003, "User's group not permitted to use this partition"),
    ("INVALID_NODE_COUNT", 2006, "Node count specification invalid"),
    ("JOB_MISSING_SIZE_SPECIFICATION", 2008, "Job size specification needs to be provided"),
    ("USER_ID_MISSING", 2010, "Invalid user id"),
    ("REQUESTED_NODE_CONFIG_UNAVAILABLE", 2014, "Requested node configuration is not available"),
    ("INVALID_NODE_NAME", 2018, headline::INVALID_NODE),
    ("BAD_TASK_COUNT", 2025, "Task count specification invalid"),
    ("INVALID_FEATURE", 2029, "Invalid feature specification"),
    ("NOT_SUPPORTED", 2036, "Requested operation not supported on this system"),
    ("DISABLED", 2037, "Requested operation is presently disabled"),
    ("INVALID_TASK_MEMORY", 2044, "Memory required by task is not available"),
    ("INVALID_ACCOUNT", 2045, "Invalid account or account/partition combination specified"),
    ("INVALID_LICENSES", 2048, "Invalid license specification"),
    ("ACCOUNTING_POLICY", 2050, "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"),
    ("INVALID_TIME_LIMIT", 2051, "Requested time limit is invalid (missing or exceeds some limit)"),
    ("RESERVATION_INVALID", 2053, "Requested reservation is invalid"),
    ("INVALID_WCKEY", 2057, "Invalid wckey specification"),
    ("INVALID_QOS", 2066, "Invalid qos specification"),
    ("INVALID_CPU_COUNT", 2069, "CPU count specification invalid"),
    ("PARTITION_NOT_AVAIL", 2070, "Required partition not available (inactive or drain)"),
    ("INVALID_GRES", 2072, "Invalid generic resource (gres) specification"),
    ("INVALID_ARRAY", 2081, "Invalid job array specification"),
    ("INVALID_TRES", 2115, "Invalid Trackable RESource (TRES) specification"),
    ("MISSING_TIME_LIMIT", 8000, "Time limit specification required, but not provided"),
];

pub fn refusal(code: i64, messages: &[Text]) -> Refusal {
    let headline = ERRORS.iter().find(|known| known.1 == code).map_or("Unspecified error", |known| known.2);
    match messages {
        [] => Refusal::because(headline, "this cluster's job_submit.lua refused it, and gave no reason"),
        _ => Refusal::because(headline, messages.join("\n")),
    }
}

pub fn install(lua: &Lua, call: &Rc<RefCell<Call>>, cluster: &str) -> mlua::Result<()> {
    let slurm = lua.create_table_from(NUMBERS)?;
    ERRORS.iter().try_for_each(|(name, code, _)| slurm.set(format!("ESLURM_{name}"), *code))?;
    [("NO_VAL64", NO_VAL64), ("INFINITE64", NO_VAL64), ("MEM_PER_CPU", MEM_PER_CPU)]
        .into_iter()
        .try_for_each(|(name, number)| slurm.set(name, number))?;
    slurm.set("CLUSTER_NAME", cluster)?;
    install_logs(lua, &slurm, call)?;
    slurm.set("time_str2mins", lua.create_function(|_, text: String| Ok(minutes(text.parse().ok())))?)?;
    let asking = call.clone();
    let qos_priority = move |_: &Lua, name: String| {
        let snapshot = asking.borrow().snapshot.clone();
        Ok(snapshot.and_then(|snapshot| Some(snapshot.book.qos.get(&*name.to_lowercase())?.priority)))
    };
    slurm.set("get_qos_priority", lua.create_function(qos_priority)?)?;
    slurm.set_metatable(Some(lua.create_table_from([("__index", on_demand(lua, call.clone())?)])?))?;
    lua.globals().set("slurm", slurm)?;
    // It would take the controller with it.
    lua.globals().get::<Table>("os")?.set("exit", Value::Nil)?;
    // Scripts that were written for Lua 5.1 use this name.
    lua.globals().set("unpack", lua.globals().get::<Table>("table")?.get::<Function>("unpack")?)
}

pub fn minutes(limit: Option<TimeLimit>) -> i64 {
    limit.map_or(NO_VAL, |limit| limit.finite().map_or(INFINITE, |span| span.0.div_ceil(60).into()))
}

/// Makes `slurm.jobs` only for a script that reads it. A code that is not known here still refuses.
fn on_demand(lua: &Lua, call: Rc<RefCell<Call>>) -> mlua::Result<Function> {
    lua.create_function(move |lua, (_, name): (Value, Value)| {
        let (name, snapshot) = (name.to_string()?, call.borrow().snapshot.clone());
        Ok(match (name.as_str(), snapshot) {
            ("jobs", Some(snapshot)) => Value::Table(records::jobs(lua, &snapshot)?),
            ("jobs", None) => Value::Table(lua.create_table()?),
            ("reservations", _) => return Err(mlua::Error::runtime("slurm.reservations is not supported")),
            _ if name.starts_with("ESLURM_") => Value::Integer(-1),
            _ => Value::Nil,
        })
    })
}

fn install_logs(lua: &Lua, slurm: &Table, call: &Rc<RefCell<Call>>) -> mlua::Result<()> {
    type Log = fn(&str);
    let logs: [(&[&str], Log); 3] = [
        (&["log_error", "error"], |text| tracing::error!("job_submit.lua: {}", text.escape_debug())),
        (&["log_info"], |text| tracing::info!("job_submit.lua: {}", text.escape_debug())),
        (&["log_verbose", "log_debug", "log_debug2", "log_debug3", "log_debug4"], |text| {
            tracing::debug!("job_submit.lua: {}", text.escape_debug())
        }),
    ];
    for (names, log) in logs {
        let function = lua.create_function(move |lua, words| formatted(lua, words).map(|text| log(&text)))?;
        names.iter().try_for_each(|name| slurm.set(*name, &function))?;
    }
    let by_level = move |_: &Lua, (level, text): (i64, LuaString)| {
        logs[if level > 0 { 2 } else { 1 }].1(&text.to_string_lossy());
        Ok(())
    };
    slurm.set("log", lua.create_function(by_level)?)?;
    let [formatting, plain] = [call.clone(), call.clone()];
    slurm.set(
        "log_user",
        lua.create_function(move |lua, words| tell(&formatting, &formatted(lua, words)?))?,
    )?;
    slurm.set(
        "user_msg",
        lua.create_function(move |_, text: LuaString| tell(&plain, &text.to_string_lossy()))?,
    )
}

/// As `string.format`. A text alone that is no format, such as `50% more`, stands for itself.
fn formatted(lua: &Lua, words: MultiValue) -> mlua::Result<String> {
    let format: Function = lua.globals().get::<Table>("string")?.get("format")?;
    let alone = words.front().filter(|_| words.len() == 1).cloned();
    match (format.call::<LuaString>(words), alone) {
        (Ok(text), _) => Ok(text.to_string_lossy()),
        (Err(_), Some(text)) => text.to_string(),
        (Err(error), None) => Err(error),
    }
}

fn tell(call: &RefCell<Call>, text: &str) -> mlua::Result<()> {
    let messages = &mut call.borrow_mut().messages;
    if messages.iter().map(|line| line.len() + 1).sum::<usize>() + text.len() > MOST_MESSAGE_BYTES {
        return Err(mlua::Error::runtime(format!(
            "its messages for the user are over {MOST_MESSAGE_BYTES} bytes"
        )));
    }
    messages.extend(text.lines().map(Text::from));
    Ok(())
}
