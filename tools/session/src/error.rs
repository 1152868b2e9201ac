//! Why a command could not run.

use clap::builder::styling::AnsiColor;
use lanescope_sim::Rejection;

pub enum Failure {
    /// A message to follow the word "error".
    Message(String),
    /// A message from a GPU's driver. It ends a sweep, whereas a `Message` refuses only one combination.
    Hardware(String),
    /// A launch that a GPU would reject, with the message.
    Rejected(Rejection, String),
    /// A diagnostic that is ready to print.
    Rendered(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<lanescope_scenarios::Error> for Failure {
    fn from(error: lanescope_scenarios::Error) -> Self {
        error.to_string().into()
    }
}

impl Failure {
    /// The text without styles, and without the word "error".
    pub fn message(self) -> String {
        let text = anstream::adapter::strip_str(&self.text()).to_string();
        text.strip_prefix("error: ").unwrap_or(&text).trim_end().into()
    }

    /// The text with ANSI styles.
    pub fn text(self) -> String {
        let style = AnsiColor::BrightRed.on_default().bold();
        match self {
            Self::Message(message) | Self::Hardware(message) | Self::Rejected(_, message) => {
                format!("{style}error{style:#}: {}\n", message.trim_end())
            }
            Self::Rendered(text) => text,
        }
    }
}
