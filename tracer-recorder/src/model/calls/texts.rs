//! Turns the strings that follow a probe's record into `text_args`, without their secrets.

use tracer_format::mask::{self, Argv};

use crate::records::Text;

/// Returns the strings in `bytes`, or `None` if there are none. Only `--argv full` keeps secrets.
pub fn text_args(mut bytes: &[u8], argv: Argv) -> Option<Vec<String>> {
    let mut texts = Vec::new();
    while let Some((head, rest)) = bytes.split_at_checked(size_of::<Text>()) {
        let head: Text = bytemuck::pod_read_unaligned(head);
        texts.push(match head.state {
            Text::NULL => "[null]".into(),
            Text::UNREADABLE => "[unreadable]".into(),
            state => shown(rest.get(..head.len.into())?, state == Text::CUT, argv),
        });
        bytes = bytes.get(8 * head.words.max(1) as usize..).unwrap_or_default();
    }
    if texts.len() > 1 && argv != Argv::Full {
        // One string can say that the next is a secret, as `--password` does.
        mask::arguments(&mut texts, false);
    }
    (!texts.is_empty()).then_some(texts)
}

/// Returns one string as a row has it.
pub fn shown(bytes: &[u8], is_cut: bool, argv: Argv) -> String {
    let mut text = String::from_utf8_lossy(bytes).into_owned();
    if is_cut && text.ends_with(char::REPLACEMENT_CHARACTER) {
        // The cut has split a character.
        text.pop();
    }
    if argv != Argv::Full {
        mask::title(&mut text, is_cut, &[]);
    }
    if is_cut { text + "…" } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lays the strings out as the eBPF program does, with stale bytes between them.
    fn record(texts: &[(u16, &[u8])]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, &(state, text)) in texts.iter().enumerate() {
            bytes.resize(index * 128, b'#');
            bytes.extend(bytemuck::bytes_of(&Text { len: text.len() as u16, state, words: 16 }));
            bytes.extend(text);
            bytes.resize(bytes.len().next_multiple_of(8), b'#');
        }
        bytes
    }

    #[test]
    fn each_string_keeps_its_place() {
        let bytes = record(&[
            (Text::NULL, b""),
            (Text::WHOLE, b"a\xffb"),
            (Text::UNREADABLE, b"stale"),
            (Text::CUT, b"caf\xc3"),
        ]);
        let texts = text_args(&bytes, Argv::Masked).unwrap();
        assert_eq!(texts, ["[null]", "a\u{fffd}b", "[unreadable]", "caf…"]);
        assert_eq!(text_args(&[], Argv::Masked), None);
    }

    #[test]
    fn secrets_are_masked_unless_arguments_are_kept_in_full() {
        let bytes = record(&[
            (Text::WHOLE, b"ALTER ROLE app PASSWORD 'hunter2x'"),
            (Text::CUT, b"postgres://app:hunter2x"),
            (Text::WHOLE, b"--password"),
            (Text::WHOLE, b"hunter2x"),
        ]);
        let secrets = |argv| text_args(&bytes, argv).unwrap().concat().matches("hunter").count();
        assert_eq!([Argv::Masked, Argv::None, Argv::Full].map(secrets), [0, 0, 3]);
    }
}
