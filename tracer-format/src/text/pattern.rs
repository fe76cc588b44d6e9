//! Matches names against globs with `*`, `?` and `[a-z]`.

pub struct Pattern {
    text: String,
    /// The text is compiled twice: with brackets as a character set, and with brackets as the
    /// literal characters that they are in `operator[]` and `main.F[int]`.
    globs: Vec<glob::Pattern>,
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        // The `glob` crate gives `**` a meaning for directories, so repeated stars become one.
        let mut letters: Vec<char> = text.chars().collect();
        letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let single = String::from_iter(letters);
        let mut readings = vec![single.replace('[', "[[]"), single];
        readings.dedup();
        let globs = readings.iter().filter_map(|reading| glob::Pattern::new(reading).ok());
        Self { text: text.into(), globs: globs.filter(|_| is_glob(text)).collect() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.text == name || self.globs.iter().any(|glob| glob.matches(name))
    }
}
