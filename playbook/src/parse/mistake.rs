/// What is wrong with a playbook, and where. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Mistake {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl Mistake {
    /// Text pasted from a web page may hold spaces that only look like it. YAML often trips on the line after one.
    pub(super) fn noting_invisible(mut self, text: &str) -> Self {
        let mut near = (1..).zip(text.lines()).skip(self.line.saturating_sub(2)).take(self.line.min(2));
        if let Some((number, _)) = near.find(|(_, line)| line.contains('\u{a0}')) {
            self.message += &format!(" (line {number} has a no-break space, which does not count as a space)");
        }
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn mistake(self, message: impl Into<String>) -> Mistake {
        Mistake { line: self.line, column: self.column, message: message.into() }
    }

    /// Refuses `name`, which is not among the `known` names of `what`, and offers the nearest.
    pub fn unknown<'a>(self, what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Mistake {
        let offer = nearest(name, known).map(|(_, nearest)| format!("; did you mean '{nearest}'?"));
        self.mistake(format!("unknown {what} '{}'{}", start_of(name), offer.unwrap_or_default()))
    }
}

/// With the number of edits that lead to it.
pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let name = start_of(name).to_lowercase();
    known
        .into_iter()
        .map(|known| (strsim::damerau_levenshtein(&name, &known.to_lowercase()), known))
        .min_by_key(|it| it.0)
}

fn start_of(name: &str) -> &str {
    &name[..name.floor_char_boundary(retake_proto::limits::NAME)]
}
