//! What keeps the targets for options to parsing.

/// Some options read the file or descriptor that they name.
pub fn may_name_a_file(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text).replace(['"', '\'', '\\'], "");
    ["/", "F", "--export-", "--nodef"].iter().any(|part| text.contains(part))
}
