//! What PMI-1 and PMI-2 requests mean. There is no I/O here: bytes go in, and bytes and requests to `srun` come out.

use std::cell::OnceCell;
use std::rc::Rc;

use muster_wire::mpi::{Group, Request};

use super::mapping;
use super::store::Store;
use super::syntax::{Dialect, Message, Violation};
use crate::mpi::world::World;

/// Clients size their buffers by these.
const MOST_NAME_BYTES: u16 = 256;
const MOST_KEY_BYTES: u16 = 64;
const MOST_VALUE_BYTES: u16 = 1024;
/// Each thread of a rank can wait for one answer.
const MOST_WAITS: usize = 64;

const FULL: &str = "the_store_is_full";

pub struct Server {
    world: Rc<World>,
    /// By local id.
    pub clients: Vec<Client>,
    pub requests: Vec<Request>,
    /// What the fences so far have gathered, and what was put on this node.
    published: Store,
    /// What was put on this node since it last came to a fence.
    fresh: Store,
    node_attributes: Store,
    mapping: OnceCell<String>,
    at_fence: usize,
}

#[derive(Default)]
pub struct Client {
    dialect: Dialect,
    input: Vec<u8>,
    pub output: Vec<u8>,
    /// Its answer, for when the fence is over.
    fence: Option<Message>,
    /// Node attributes that have not been put yet, each with the start of its answer.
    waits: Vec<(Vec<u8>, Message)>,
}

impl Client {
    fn send(&mut self, message: &Message) {
        self.dialect.write(message, &mut self.output);
    }
}

impl Server {
    pub fn new(world: Rc<World>) -> Self {
        Self {
            clients: world.local_ranks().iter().map(|_| Client::default()).collect(),
            world,
            requests: Vec::new(),
            published: Store::default(),
            fresh: Store::default(),
            node_attributes: Store::default(),
            mapping: OnceCell::new(),
            at_fence: 0,
        }
    }

    /// Returns whether the conversation can go on.
    pub fn receive(&mut self, client: usize, bytes: &[u8]) -> bool {
        let Err(violation) = self.converse(client, bytes) else { return true };
        let complaint = format!("task {} broke the PMI protocol: {violation}", self.rank(client));
        self.requests.push(Request::Complaint(complaint.into()));
        false
    }

    /// Every node has come to the fence, and this is what they brought.
    pub fn release(&mut self, gathered: &[u8]) {
        if !self.published.import(gathered) {
            self.requests.push(Request::Complaint("the tasks have put more into PMI than it holds".into()));
        }
        self.at_fence = 0;
        for client in &mut self.clients {
            client.fence.take().inspect(|answer| client.send(answer));
        }
    }

    fn converse(&mut self, client: usize, bytes: &[u8]) -> Result<(), Violation> {
        let mut input = std::mem::take(&mut self.clients[client].input);
        input.extend(bytes);
        let mut rest = &*input;
        while let Some((request, length)) = self.clients[client].dialect.parse(rest)? {
            rest = &rest[length..];
            let command = request.get("cmd").ok_or("a message names no command")?;
            let answer = match self.clients[client].dialect {
                Dialect::One => self.answer_one(client, command, &request)?,
                Dialect::Two => self.answer_two(client, command, &request)?,
            };
            answer.inspect(|answer| self.clients[client].send(answer));
        }
        self.clients[client].input = rest.into();
        Ok(())
    }

    fn answer_one(&mut self, client: usize, command: &[u8], request: &Message) -> Answer {
        let done = |name| succeeded(Message::command(name));
        let unsupported = |name| Message::command(name).with("rc", "-1").with("msg", "not_supported");
        Ok(Some(match command {
            b"init" => return Ok(self.greet(client, request)),
            b"get_maxes" => done("maxes")
                .with_number("kvsname_max", MOST_NAME_BYTES)
                .with_number("keylen_max", MOST_KEY_BYTES)
                .with_number("vallen_max", MOST_VALUE_BYTES),
            b"get_appnum" => done("appnum").with("appnum", "0"),
            b"get_my_kvsname" => done("my_kvsname").with("kvsname", &*self.world.id),
            b"get_universe_size" => done("universe_size").with_number("size", self.world.size()),
            b"put" if self.put(request)? => done("put_result"),
            b"put" => Message::command("put_result").with("rc", "-1").with("msg", FULL),
            b"get" => match self.look_up(key(request)?) {
                Some(value) => done("get_result").with("value", value),
                None => Message::command("get_result").with("rc", "-1").with("msg", "key_not_found"),
            },
            b"barrier_in" => return self.enter_fence(client, done("barrier_out")),
            b"finalize" => return Ok(self.finalize(client, &done("finalize_ack"))),
            b"abort" => return Ok(self.abort(client, request)),
            b"publish_name" => unsupported("publish_result"),
            b"unpublish_name" => unsupported("unpublish_result"),
            b"lookup_name" => unsupported("lookup_result"),
            // Of a request for several programs, only the last part is answered.
            b"spawn" if request.number("spawnssofar") < request.number("totspawns") => return Ok(None),
            b"spawn" => unsupported("spawn_result"),
            _ => return Err("a command is unknown"),
        }))
    }

    fn answer_two(&mut self, client: usize, command: &[u8], request: &Message) -> Answer {
        let mut answer = Message::command([command, b"-response"].concat());
        if let Some(thread) = request.get("thrid") {
            answer = answer.with("thrid", thread);
        }
        Ok(Some(match command {
            b"fullinit" => succeeded(answer)
                .with("pmi-version", "2")
                .with("pmi-subversion", "0")
                .with_number("rank", self.rank(client))
                .with_number("size", self.world.size())
                .with("appnum", "0")
                .with("debugged", "FALSE")
                .with("pmiverbose", "FALSE"),
            b"job-getid" => succeeded(answer).with("jobid", &*self.world.id),
            b"kvs-put" if self.put(request)? => succeeded(answer),
            b"info-putnodeattr" if self.put_node_attribute(request)? => succeeded(answer),
            b"kvs-put" | b"info-putnodeattr" => answer.with("rc", "-1").with("errmsg", FULL),
            b"kvs-fence" => return self.enter_fence(client, succeeded(answer)),
            b"info-getjobattr" if key(request)? == b"universeSize" => {
                found(answer, Some(self.world.size().to_string().as_bytes()))
            }
            b"kvs-get" | b"info-getjobattr" => found(answer, self.look_up(key(request)?)),
            b"info-getnodeattr" => return self.get_node_attribute(client, request, answer),
            b"finalize" => return Ok(self.finalize(client, &succeeded(answer))),
            b"abort" => return Ok(self.abort(client, request)),
            _ => answer.with("rc", "-1").with("errmsg", "not_supported"),
        }))
    }

    fn greet(&mut self, client: usize, request: &Message) -> Option<Message> {
        let (dialect, version, subversion) = match request.number("pmi_version") {
            Some(2) => (Dialect::Two, "2", "0"),
            _ => (Dialect::One, "1", "1"),
        };
        let answer = Message::command("response_to_init").with("pmi_version", version);
        self.clients[client].send(&succeeded(answer.with("pmi_subversion", subversion)));
        self.clients[client].dialect = dialect;
        self.requests.push(Request::Initialized(self.rank(client)));
        None
    }

    /// The task may go on to run another program, which starts afresh.
    fn finalize(&mut self, client: usize, answer: &Message) -> Option<Message> {
        self.clients[client].send(answer);
        self.clients[client].dialect = Dialect::One;
        self.requests.push(Request::Finalized(self.rank(client)));
        None
    }

    /// There is no answer: the rank waits to be killed. PMI-2 has no field for the code.
    fn abort(&mut self, client: usize, request: &Message) -> Option<Message> {
        let message = String::from_utf8_lossy(request.get("msg").unwrap_or_default()).into_owned().into();
        let code = request.number("exitcode").unwrap_or(1);
        self.requests.push(Request::Abort { rank: self.rank(client), code, message });
        None
    }

    fn put(&mut self, request: &Message) -> Result<bool, Violation> {
        let (key, value) = entry(request)?;
        Ok(self.published.put(key, value) && self.fresh.put(key, value))
    }

    /// Without a mapping, which an irregular layout can make too long, clients compare host names.
    fn look_up(&self, key: &[u8]) -> Option<&[u8]> {
        if key != b"PMI_process_mapping" {
            return self.published.get(key);
        }
        let mapping = self.mapping.get_or_init(|| mapping::describe(&self.world.node_of_each_rank()));
        (mapping.len() < MOST_VALUE_BYTES.into()).then_some(mapping.as_bytes())
    }

    fn enter_fence(&mut self, client: usize, answer: Message) -> Answer {
        if self.clients[client].fence.replace(answer).is_some() {
            return Err("it entered a barrier twice");
        }
        self.at_fence += 1;
        if self.at_fence == self.clients.len() {
            let (nodes, data) = (self.world.nodes.len() as u32, std::mem::take(&mut self.fresh).export());
            self.requests.push(Request::Fence { group: Group::Pmi, nodes, data });
        }
        Ok(None)
    }

    fn put_node_attribute(&mut self, request: &Message) -> Result<bool, Violation> {
        let (key, value) = entry(request)?;
        for client in &mut self.clients {
            let answers: Vec<_> = client.waits.extract_if(.., |(wanted, _)| wanted == key).collect();
            answers.into_iter().for_each(|(_, answer)| client.send(&found(answer, Some(value))));
        }
        Ok(self.node_attributes.put(key, value))
    }

    fn get_node_attribute(&mut self, client: usize, request: &Message, answer: Message) -> Answer {
        let (key, waits) = (key(request)?, &mut self.clients[client].waits);
        let value = self.node_attributes.get(key);
        if value.is_some() || !request.get("wait").is_some_and(|wait| wait.eq_ignore_ascii_case(b"true")) {
            return Ok(Some(found(answer, value)));
        }
        if waits.len() == MOST_WAITS {
            return Err("it waits for too many node attributes");
        }
        waits.push((key.into(), answer));
        Ok(None)
    }

    fn rank(&self, client: usize) -> u32 {
        self.world.local_ranks()[client]
    }
}

/// What to send now, if anything.
type Answer = Result<Option<Message>, Violation>;

fn succeeded(answer: Message) -> Message {
    answer.with("rc", "0")
}

fn found(answer: Message, value: Option<&[u8]>) -> Message {
    match value {
        Some(value) => succeeded(answer).with("found", "TRUE").with("value", value),
        None => succeeded(answer).with("found", "FALSE"),
    }
}

fn key(request: &Message) -> Result<&[u8], Violation> {
    request.get("key").ok_or("a key is missing")
}

fn entry(request: &Message) -> Result<(&[u8], &[u8]), Violation> {
    let value = request.get("value").ok_or("a value is missing")?;
    if value.len() > MOST_VALUE_BYTES.into() {
        return Err("a value is longer than 1024 bytes");
    }
    Ok((key(request)?, value))
}
