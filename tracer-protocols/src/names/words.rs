//! Tells the words of a route from its ids. In doubt, it is an id.

const MAX_SEGMENT: usize = 40;
/// The limit for a qualified name, such as a gRPC service's.
const MAX_QUALIFIED: usize = 72;
const MAX_WORD: usize = 26;

/// Words that the rules would take for ids.
const TERMS: &str = "2fa 3ds a11y auth0 b2b b2c base64 bz2 e2e ec2 h2 h2c h3 http2 https i18n ip6 \
    ipv4 ipv6 k8s l10n log4j m3u8 md5 mp3 mp4 neo4j oauth1 oauth2 p2p pgsql s3 saml2 sha1 sha256 \
    utf8 web3 woff2 x509 xhtml xmlrpc";

/// Returns whether a segment of a path or a label of a host's name consists of plain words.
pub fn is_plain_word(segment: &[u8]) -> bool {
    let is_separator = |byte: &u8| matches!(byte, b'-' | b'_' | b'.');
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || is_separator(byte);
    if segment.len() > MAX_QUALIFIED || !segment.iter().all(is_allowed) {
        return false;
    }
    let dots = segment.iter().filter(|&&byte| byte == b'.').count();
    let (max_length, max_parts) = if dots >= 2 { (MAX_QUALIFIED, 8) } else { (MAX_SEGMENT, 4) };
    let parts = || segment.split(is_separator).filter(|part| !part.is_empty());
    segment.len() <= max_length
        && parts().all(is_plain_part)
        && parts().count() <= max_parts
        && (segment.len() < 20 || !has_token(segment))
}

fn has_token(segment: &[u8]) -> bool {
    str::from_utf8(segment).map_or(true, |text| tracer_format::mask::text(text) != text)
}

fn is_plain_part(part: &[u8]) -> bool {
    let is_term = || {
        part.len() <= 6
            && part.iter().any(u8::is_ascii_alphabetic)
            && TERMS.split(' ').any(|term| term.as_bytes().eq_ignore_ascii_case(part))
    };
    is_letters(part) || is_version(part) || is_term()
}

/// Matches `v1`, `v2beta1` and `ListObjectsV2`.
fn is_version(part: &[u8]) -> bool {
    let Some(at) = part.iter().position(u8::is_ascii_digit) else { return false };
    let digits = part[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = &part[at + digits..];
    let stage = rest.strip_prefix(b"alpha").or(rest.strip_prefix(b"beta"));
    let is_prefix = match &part[..at] {
        b"v" | b"V" => true,
        [words @ .., b'V'] => words.len() >= 4 && is_letters(words),
        _ => false,
    };
    is_prefix && digits <= 2 && (rest.is_empty() || matches!(stage, Some([] | [b'0'..=b'9'])))
}

/// Matches one word, or several in camel case.
fn is_letters(part: &[u8]) -> bool {
    let is_hex = part.len() >= 7 && part.iter().all(u8::is_ascii_hexdigit);
    if !part.iter().all(u8::is_ascii_alphabetic) || is_hex {
        return false;
    }
    let (mut start, mut words) = (0, 0);
    for end in 1..=part.len() {
        // A capital begins a word after a small letter, and before one as in `HTTPServer`.
        let begins_word = part.get(end).is_none_or(|letter| {
            letter.is_ascii_uppercase()
                && (part[end - 1].is_ascii_lowercase()
                    || part.get(end + 1).is_some_and(u8::is_ascii_lowercase))
        });
        if begins_word {
            let word = &part[start..end];
            let is_acronym = word.len() >= 2 && word.iter().all(u8::is_ascii_uppercase);
            let is_alone = word.len() == part.len();
            if !is_pronounceable(word) || !(is_alone || is_acronym || word.iter().any(is_vowel)) {
                return false;
            }
            (start, words) = (end, words + 1);
        }
    }
    words == 1 || words * 5 <= part.len() * 2
}

fn is_vowel(letter: &u8) -> bool {
    b"aeiouy".contains(&letter.to_ascii_lowercase())
}

fn is_pronounceable(word: &[u8]) -> bool {
    let vowels = word.iter().filter(|letter| is_vowel(letter)).count();
    let rare = word.iter().filter(|letter| b"jqxz".contains(&letter.to_ascii_lowercase())).count();
    let letters_per_vowel = if word.len() < 14 { 7 } else { 4 };
    word.len() <= 4
        || (word.len() <= MAX_WORD
            && vowels * letters_per_vowel >= word.len()
            && rare <= 2
            && word.split(is_vowel).all(|consonants| consonants.len() <= 5))
}
