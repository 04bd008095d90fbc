//! The crate's error type. Its kinds are distinguished by what the caller should do next.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ErrorKind {
    /// The definition, query or command line is wrong in itself.
    Invalid,
    /// The definition is sound, but does not fit what the stream has stored.
    Conflict,
    /// The definition names a location that its sender may not use.
    Forbidden,
    /// A folder or bucket does not exist. At the start that is probably a typo, and later it is probably an outage.
    Missing,
    /// Trying again may work.
    Transient,
    /// A person has to act.
    Fatal,
    /// The stream was asked to stop, and gave up its batch.
    Abandoned,
}

impl ErrorKind {
    pub const ALL: [Self; 7] =
        [Self::Invalid, Self::Conflict, Self::Forbidden, Self::Missing, Self::Transient, Self::Fatal, Self::Abandoned];

    pub fn label(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Conflict => "conflict",
            Self::Forbidden => "forbidden",
            Self::Missing => "missing",
            Self::Transient => "transient",
            Self::Fatal => "fatal",
            Self::Abandoned => "abandoned",
        }
    }

    /// Whether a stream retries after this kind of error. `has_run` distinguishes a folder that has disappeared from
    /// one that never existed.
    pub fn is_retried(self, has_run: bool) -> bool {
        match self {
            Self::Transient => true,
            Self::Missing => has_run,
            Self::Invalid | Self::Conflict | Self::Forbidden | Self::Fatal | Self::Abandoned => false,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default())]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The part of the definition at fault, such as `steps[1].check`.
    pub field: Option<String>,
    /// Where that part is in the definition's text.
    pub place: Option<Place>,
    /// The record at which the stream has stopped, if the definition asks for that.
    pub halt: Option<Box<Halt>>,
    /// The end of `message` that says what to do, if it was given by `with_advice`.
    pub advice: &'static str,
}

/// A place in a text. Both numbers count from 1, and the column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

/// A record that has stopped a stream, under `on_error: fail` or `mode: fail_fast`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Halt {
    /// The file or the partition. It is null for a result of a fold.
    pub source: Option<String>,
    pub line: Option<u64>,
    /// The rules that the record has failed. A malformed record has none.
    pub codes: Vec<String>,
}

impl Error {
    /// Whether the error says that something cannot be done, and not that the attempt went wrong.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Invalid | ErrorKind::Conflict)
    }

    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), field: None, place: None, halt: None, advice: "" }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn missing(message: impl Display) -> Self {
        Self::new(ErrorKind::Missing, message)
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn fatal(message: impl Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    pub fn abandoned() -> Self {
        Self::new(ErrorKind::Abandoned, "stopped before the batch was committed")
    }

    pub fn panicked() -> Self {
        Self::fatal("a worker panicked, which is a bug; the log says where")
    }

    /// Ends the message with a sentence that says what to do.
    pub fn with_advice(self, advice: &'static str) -> Self {
        Self { message: format!("{}. {advice}", self.message), advice, ..self }
    }

    /// Returns the message without its advice.
    pub fn cause(&self) -> &str {
        self.message.strip_suffix(&format!(". {}", self.advice)).unwrap_or(&self.message)
    }

    pub fn with_halt(self, halt: Halt) -> Self {
        Self { halt: Some(Box::new(halt)), ..self }
    }

    /// Sets the error's field. If the error already has one, `field` is put in front of it, as its parent.
    pub fn at(mut self, field: impl Display) -> Self {
        self.field = Some(match self.field {
            Some(inner) => format!("{field}.{inner}"),
            None => field.to_string(),
        });
        self
    }
}

macro_rules! fatal_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::fatal(error)
            }
        }
    )*};
}

fatal_from!(arrow::error::ArrowError, parquet::errors::ParquetError, serde_json::Error, tokio::task::JoinError);

/// Returns the ending for a message about an unknown name: the nearest known name or, if none is near, the choices
/// if they are few.
pub fn suggest<S: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 30;
    let known: Vec<S> = known.into_iter().collect();
    let unknown = excerpt(unknown).to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&unknown, &name.as_ref().to_lowercase()), name.as_ref()))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness > 0.7 => format!("; did you mean `{name}`?"),
        Some(_) if known.len() <= LISTED => {
            format!("; choose from {}", known.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", "))
        }
        _ => String::new(),
    }
}

/// Makes a user's text fit for a message, by shortening it and escaping its control characters.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text),
    }
}

/// Escapes control characters, so that a user's text cannot control a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
