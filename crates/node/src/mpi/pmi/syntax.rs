//! The text of PMI-1 and PMI-2.
//!
//! A PMI-1 message is a line of `name=value` words. A PMI-2 message is six characters that give its length, and
//! then `name=value;` fields in which a semicolon is doubled. Every conversation opens in PMI-1.

/// Clients are told to keep a value under 1 KiB.
pub const MOST_MESSAGE_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    One,
    Two,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Vec<(Vec<u8>, Vec<u8>)>);

/// Why a conversation cannot go on.
pub type Violation = &'static str;

const TOO_LONG: Violation = "a message is longer than 64 KiB";

impl Message {
    pub fn command(name: impl AsRef<[u8]>) -> Self {
        Self::default().with("cmd", name)
    }

    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn with_number(self, name: &str, value: impl Into<i64>) -> Self {
        self.with(name, value.into().to_string())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| known == name.as_bytes()).map(|(_, value)| &**value)
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    fn push(&mut self, field: &[u8]) {
        let mut halves = field.splitn(2, |&byte| byte == b'=').map(<[u8]>::to_vec);
        self.0.extend(halves.next().zip(halves.next()));
    }
}

impl Dialect {
    /// The first message and its length, once all of it is there.
    pub fn parse(self, input: &[u8]) -> Result<Option<(Message, usize)>, Violation> {
        match self {
            Self::One => parse_lines(input),
            Self::Two => parse_counted(input),
        }
    }

    pub fn write(self, message: &Message, output: &mut Vec<u8>) {
        let fields = message.0.iter();
        match self {
            Self::One => {
                let words: Vec<_> = fields.map(|(name, value)| [name, &b"="[..], value].concat()).collect();
                output.extend(words.join(&b' '));
                output.push(b'\n');
            }
            Self::Two => {
                let body: Vec<u8> = fields
                    .flat_map(|(name, value)| [name, &b"="[..], &escaped(value), b";"].concat())
                    .collect();
                output.extend(format!("{:<LENGTH_BYTES$}", body.len()).as_bytes());
                output.extend(body);
            }
        }
    }
}

fn escaped(value: &[u8]) -> Vec<u8> {
    value.split(|&byte| byte == b';').collect::<Vec<_>>().join(&b";;"[..])
}

/// A request to spawn is the one message of several lines, with a field on each.
fn parse_lines(input: &[u8]) -> Result<Option<(Message, usize)>, Violation> {
    let is_block = input.starts_with(b"mcmd=");
    let end: &[u8] = if is_block { b"\nendcmd\n" } else { b"\n" };
    let Some(length) = input.windows(end.len()).take(MOST_MESSAGE_BYTES).position(|part| part == end) else {
        return if input.len() < MOST_MESSAGE_BYTES + end.len() { Ok(None) } else { Err(TOO_LONG) };
    };
    let mut message = Message::default();
    if is_block {
        input[1..length].split(|&byte| byte == b'\n').for_each(|line| message.push(line));
    } else {
        push_words(&mut message, &input[..length]);
    }
    Ok(Some((message, length + end.len())))
}

/// A value to store comes last, and may hold blanks.
fn push_words(message: &mut Message, mut line: &[u8]) {
    while !line.is_empty() {
        let blank = line.iter().position(|&byte| byte == b' ').filter(|_| !line.starts_with(b"value="));
        let (word, rest) = line.split_at(blank.unwrap_or(line.len()));
        message.push(word);
        line = rest.trim_ascii_start();
    }
}

fn parse_counted(input: &[u8]) -> Result<Option<(Message, usize)>, Violation> {
    let Some((header, rest)) = input.split_first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let length = str::from_utf8(header).ok().and_then(|text| text.trim().parse::<usize>().ok());
    let length = length.ok_or("a message does not start with its length")?;
    if length > MOST_MESSAGE_BYTES {
        return Err(TOO_LONG);
    }
    Ok(rest.get(..length).map(|body| (parse_fields(body), LENGTH_BYTES + length)))
}

fn parse_fields(body: &[u8]) -> Message {
    let (mut message, mut field) = (Message::default(), Vec::new());
    let mut bytes = body.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b';' || bytes.next_if_eq(&b';').is_some() {
            field.push(byte);
        } else {
            message.push(&std::mem::take(&mut field));
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(dialect: Dialect, input: &[u8]) -> Message {
        let (message, length) = dialect.parse(input).unwrap().unwrap();
        assert_eq!(length, input.len());
        assert!((0..length).all(|cut| dialect.parse(&input[..cut]) == Ok(None)));
        message
    }

    #[test]
    fn a_line_keeps_the_blanks_and_signs_of_its_value() {
        let expected = Message::command("put").with("key", "k").with("value", "a b=c ");
        assert_eq!(whole(Dialect::One, b"cmd=put  key=k value=a b=c \n"), expected);
    }

    #[test]
    fn a_block_of_lines_is_one_message() {
        let expected = Message::command("spawn").with("arg1", "a b");
        assert_eq!(whole(Dialect::One, b"mcmd=spawn\narg1=a b\nendcmd\n"), expected);
    }

    #[test]
    fn a_length_may_be_padded_on_either_side() {
        let expected = Message::command("x").with("value", ";a;");
        assert_eq!(whole(Dialect::Two, b"18    cmd=x;value=;;a;;;"), expected);
        assert_eq!(whole(Dialect::Two, b"    18cmd=x;value=;;a;;;"), expected);
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for dialect in [Dialect::One, Dialect::Two].repeat(200) {
            let value: Vec<u8> = (0..random.usize(..20)).map(|_| b"a;= \xff"[random.usize(..5)]).collect();
            let (message, mut text) = (Message::command("put").with("value", value), Vec::new());
            dialect.write(&message, &mut text);
            assert_eq!(whole(dialect, &text), message);
        }
    }

    #[test]
    fn an_endless_message_is_refused() {
        assert_eq!(Dialect::One.parse(&vec![b'a'; MOST_MESSAGE_BYTES + 1]), Err(TOO_LONG));
        assert_eq!(Dialect::Two.parse(b"999999"), Err(TOO_LONG));
        assert!(Dialect::Two.parse(b"-1    ").is_err());
    }
}
