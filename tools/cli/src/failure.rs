//! Why a command could not run.

use clap::builder::styling::AnsiColor;

pub(crate) enum Failure {
    /// To follow the word "error".
    Message(String),
    /// The same, from a driver. It ends a sweep, where another message refuses only one combination.
    Hardware(String),
    /// Ready to print.
    Rendered(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl Failure {
    /// With ANSI styles.
    pub(crate) fn text(self) -> String {
        let style = AnsiColor::BrightRed.on_default().bold();
        match self {
            Self::Message(message) | Self::Hardware(message) => {
                format!("{style}error{style:#}: {}\n", message.trim_end())
            }
            Self::Rendered(text) => text,
        }
    }
}
