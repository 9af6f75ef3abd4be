//! Fitting text to a terminal: the home folder as `~`, and long lines wrapped under their column.
//!
//! A pipe gets none of this, so that a script can search whole lines and whole paths.

use std::os::fd::AsFd;

use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter};

use crate::text::{LITERAL, QUOTE};

/// For a terminal that does not know its size.
const USUAL_WIDTH: usize = 80;
/// A wrapped line gets at least this many columns.
const NARROWEST_COLUMN: usize = 24;

pub(crate) struct Screen {
    width: usize,
    /// With a final slash.
    home: Option<String>,
}

/// `text` as it should be written to `stream`.
pub(crate) fn fitted(stream: impl AsFd, text: &str) -> String {
    Screen::of(stream).map_or_else(|| text.to_owned(), |screen| screen.fit(text))
}

impl Screen {
    fn of(stream: impl AsFd) -> Option<Self> {
        let columns = rustix::termios::tcgetwinsize(stream).ok()?.ws_col;
        // Under sudo, a `~` that is pasted into the shell would mean another user's home.
        let home = std::env::var("HOME").ok().filter(|_| std::env::var_os("SUDO_USER").is_none());
        let home = home.map(|home| format!("{}/", home.trim_end_matches('/')));
        let width = if columns == 0 { USUAL_WIDTH } else { columns.into() };
        Some(Self { width, home: home.filter(|home| home != "/") })
    }

    fn fit(&self, text: &str) -> String {
        let literal = LITERAL.to_string();
        let fit_line = |line: &str| match line.contains(&literal) {
            true => line.to_owned(),
            false => self.wrap(&self.shorten(line)),
        };
        text.split('\n').map(fit_line).collect::<Vec<_>>().join("\n")
    }

    /// A shell expands `~` only at the start of a word that is not quoted.
    fn shorten(&self, line: &str) -> String {
        let Some(home) = &self.home else { return line.to_owned() };
        let (mut shortened, mut done) = (String::new(), 0);
        for (at, _) in line.match_indices(home) {
            let before = anstream::adapter::strip_str(&line[..at]).to_string();
            if before.is_empty() || before.ends_with([' ', '(']) {
                shortened += &line[done..at];
                shortened += "~/";
                done = at + home.len();
            }
        }
        shortened + &line[done..]
    }

    fn wrap(&self, line: &str) -> String {
        if display_width(line) <= self.width {
            return line.to_owned();
        }
        let starts = line.char_indices().filter(|&(at, c)| c != ' ' && line[..at].ends_with("  "));
        let mut starts = starts.map(|(at, _)| at);
        let column = match line.starts_with(QUOTE) {
            true => Some(QUOTE.len()),
            false => {
                starts.rfind(|&at| display_width(&line[..at]) + NARROWEST_COLUMN <= self.width)
            }
        };
        let (head, rest) = line.split_at(column.unwrap_or(0));
        let hanging = match head {
            QUOTE => QUOTE.to_owned(),
            _ if head.trim().is_empty() => format!("{head}  "),
            _ => " ".repeat(display_width(head)),
        };
        let options = Options::new(self.width)
            .initial_indent(head)
            .subsequent_indent(&hanging)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation)
            .word_separator(WordSeparator::Custom(words));
        textwrap::fill(rest, options)
    }
}

/// A command in backticks counts as one word, so that it can be copied.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let (mut is_quoted, has_pairs) = (false, line.matches('`').count().is_multiple_of(2));
    let ends_word = move |c: char| {
        is_quoted ^= has_pairs && c == '`';
        c == ' ' && !is_quoted
    };
    Box::new(line.split_inclusive(ends_word).map(Word::from))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{FAINT, paint};

    fn fit(text: &str) -> String {
        Screen { width: 40, home: Some("/home/ana/".into()) }.fit(text)
    }

    #[test]
    fn the_home_folder_is_shortened_only_where_a_shell_would_expand_it() {
        assert_eq!(fit("/home/ana/a to /home/ana/b"), "~/a to ~/b");
        assert_eq!(fit(&paint(FAINT, "/home/ana/a")), paint(FAINT, "~/a"));
        for kept in ["'/home/ana/a b'", "--to=/home/ana/a", "/mnt/home/ana/a", "/home/anatole/a"] {
            assert_eq!(fit(kept), kept);
        }
    }

    #[test]
    fn a_long_line_wraps_under_its_last_column() {
        let long = "one two three four five six seven eight";
        assert_eq!(
            fit(&format!("ok  disk  {long}")),
            "ok  disk  one two three four five six\n          seven eight"
        );
        assert_eq!(
            fit(&format!("ok     {long}")),
            "ok     one two three four five six seven\n       eight"
        );
        assert_eq!(
            fit(&format!("{QUOTE}{long}")),
            "  | one two three four five six seven\n  | eight"
        );
        assert_eq!(
            fit(&format!("hint: {long}")),
            "hint: one two three four five six seven\n  eight"
        );
    }

    #[test]
    fn what_a_person_will_copy_is_never_broken() {
        let command = "nsbx validate trial --accept rollback-prove";
        assert_eq!(fit(&format!("run `{command}` again")), format!("run\n  `{command}`\n  again"));
        let literal = paint(LITERAL, format!("{command} /home/ana/a"));
        assert_eq!(fit(&literal), literal);
        let path = "/srv/a-folder/whose-name/is-wider-than/the-screen";
        assert_eq!(fit(&format!("data  {path}")), format!("data  {path}"));
    }
}
