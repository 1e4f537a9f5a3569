//! Messages on a stream: a 32-bit big-endian length, then that many bytes of CBOR.

use std::io::{self, Read};

use minicbor::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The largest message that a daemon takes from a command: a script, an environment and room to spare.
pub const MOST_REQUEST_BYTES: usize = 16 << 20;
/// The largest message from a daemon, which can be a table of millions of jobs.
pub const MOST_BYTES: usize = 2 << 30;

/// A length is only a claim until the bytes arrive, so no more than this is set aside for it.
const MOST_RESERVED_BYTES: usize = 4 << 20;

/// A value's encoding alone, to be stored or carried inside another message.
pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value);
    bytes
}

pub fn decode<T: for<'b> Decode<'b, ()>>(bytes: &[u8]) -> io::Result<T> {
    minicbor::decode(bytes).map_err(|error| invalid(format!("unreadable message: {error}")))
}

/// Adds one frame to `buffer`, so that several can leave in one write.
pub fn append(buffer: &mut Vec<u8>, message: &impl Encode<()>) {
    let header = buffer.len();
    buffer.extend([0; 4]);
    encode_into(buffer, message);
    // An oversized message gets a length that every reader refuses.
    let length = u32::try_from(buffer.len() - header - 4).unwrap_or(u32::MAX);
    buffer[header..header + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn framed(message: &impl Encode<()>) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(256);
    append(&mut buffer, message);
    buffer
}

/// The next message, or `None` if the peer closed between messages.
pub fn read<T: for<'b> Decode<'b, ()>>(stream: &mut impl Read, most: usize) -> io::Result<Option<T>> {
    let mut header = [0; 4];
    let got = stream.read(&mut header)?;
    if got == 0 {
        return Ok(None);
    }
    stream.read_exact(&mut header[got..])?;
    let (length, mut body) = body_for(header, most)?;
    stream.take(length as u64).read_to_end(&mut body)?;
    finish(&body, length)
}

/// As [`read`]. Dropping the future loses what it has read, so it does not belong in a `select!` loop.
pub async fn receive<T: for<'b> Decode<'b, ()>>(
    stream: &mut (impl AsyncRead + Unpin),
    most: usize,
) -> io::Result<Option<T>> {
    let mut header = [0; 4];
    let got = stream.read(&mut header).await?;
    if got == 0 {
        return Ok(None);
    }
    stream.read_exact(&mut header[got..]).await?;
    let (length, mut body) = body_for(header, most)?;
    stream.take(length as u64).read_to_end(&mut body).await?;
    finish(&body, length)
}

/// Takes the first message off `buffer` if all of it is there, for readers that must not block.
pub fn take<T: for<'b> Decode<'b, ()>>(buffer: &mut Vec<u8>, most: usize) -> io::Result<Option<T>> {
    let Some((&header, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let length = checked_length(header, most)?;
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let message = decode(body)?;
    buffer.drain(..4 + length);
    Ok(Some(message))
}

fn encode_into(buffer: &mut Vec<u8>, value: &impl Encode<()>) {
    minicbor::encode(value, buffer).expect("writing to a Vec cannot fail");
}

fn checked_length(header: [u8; 4], most: usize) -> io::Result<usize> {
    let length = u32::from_be_bytes(header) as usize;
    if length > most {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {most}")));
    }
    Ok(length)
}

fn body_for(header: [u8; 4], most: usize) -> io::Result<(usize, Vec<u8>)> {
    checked_length(header, most).map(|length| (length, Vec::with_capacity(length.min(MOST_RESERVED_BYTES))))
}

fn finish<T: for<'b> Decode<'b, ()>>(body: &[u8], length: usize) -> io::Result<Option<T>> {
    if body.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    decode(body).map(Some)
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_in_order_and_a_clean_end_is_no_error() {
        let mut bytes = framed(&1u32);
        append(&mut bytes, &70_000u32);
        let mut stream = &bytes[..];
        let mut next = || read::<u32>(&mut stream, 9).unwrap();
        assert_eq!([next(), next(), next()], [Some(1), Some(70_000), None]);
    }

    #[test]
    fn a_cut_or_oversized_message_is_an_error() {
        let bytes = framed(&70_000u32);
        assert_eq!(read::<u32>(&mut &bytes[..6], 9).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert!(read::<u32>(&mut &bytes[..], 2).unwrap_err().to_string().contains("over the limit"));
        assert_eq!(take::<u32>(&mut bytes[..6].to_vec(), 9).unwrap(), None);
    }
}
